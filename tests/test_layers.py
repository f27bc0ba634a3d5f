"""Imports point down the layers, and each layer keeps to its job."""

import ast
import importlib
import pkgutil
import re
from pathlib import Path

import pytest

import jaxclf

LAYERS = [
    {"core"},
    {"kernels"},
    {"solvers"},
    {"svm", "perceptron", "linear", "naive_bayes", "tree", "mlp"},
    {"multiclass", "selection", "calibration", "approximate", "preprocessing", "extend"},
    {"io"},
    {"cli", "sklearn", "plot", "__init__", "__main__"},
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names}


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_no_module_imports_from_a_higher_layer():
    package = Path(jaxclf.__file__).parent
    upward = [
        (path.name, module)
        for path in package.rglob("*.py")
        for module in imported_modules(path)
        if module.split(".")[0] == "jaxclf"
        and LEVEL.get([*module.split("."), "__init__"][1], len(LAYERS) - 1)
        > LEVEL[path.relative_to(package).parts[0].removesuffix(".py")]
    ]
    assert not upward


PACKAGE = Path(jaxclf.__file__).parent
#: The options that all fits share, and that `core` therefore may know.
CONVENTIONS = {
    "sample_weight",
    "class_weight",
    "classes",
    "mesh",
    "init",
    "tol",
    "max_steps",
    "progress",
    "key",
}


def modules(*folders):
    paths = [PACKAGE / folder for folder in folders]
    return [file for path in paths for file in (path.rglob("*.py") if path.is_dir() else [path])]


def names_in(source):
    """Every identifier in the code."""
    for node in ast.walk(ast.parse(source)):
        for field in ("id", "attr", "name"):
            if isinstance(name := getattr(node, field, None), str):
                yield name


def tracer_checks(source):
    return {"is_traced", "is_staged", "Tracer", "is_concrete"} & set(names_in(source))


def options_named(source):
    """The strings in the code that could look up or advise an option: "head", "a smaller {C}"."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Subscript(slice=ast.Constant(str(name))) | ast.Compare(
                ast.Constant(str(name))
            ):
                yield name
            case ast.Call(ast.Attribute(attr="get" | "pop"), [ast.Constant(str(name)), *_]):
                yield name
            case ast.Constant(str(text)):
                for choices in re.findall(r"\{([\w| ]+)\}$", text):
                    yield from choices.split("|")


def fits_in(value):
    """The fits among the keys or items of a container."""
    items = value if isinstance(value, dict | set | frozenset | tuple | list) else ()
    return [item for item in items if isinstance(item, jaxclf.Fit)]


def library():
    skipped = ("jaxclf.cli", "jaxclf.sklearn", "jaxclf.plot", "jaxclf.io")
    found = pkgutil.walk_packages([str(PACKAGE)], "jaxclf.")
    return [importlib.import_module(m.name) for m in found if not m.name.startswith(skipped)]


def test_no_solver_checks_for_tracers():
    assert not [path.name for path in modules("solvers") if tracer_checks(path.read_text("utf-8"))]


def test_no_module_keeps_a_registry_of_fits_or_looks_into_one():
    for module in library():
        assert not [name for name, value in vars(module).items() if fits_in(value)], module
    for path in modules(
        "selection", "calibration", "preprocessing", "multiclass.py", "approximate.py"
    ):
        assert not {"inspect", "signature", "__wrapped__"} & set(names_in(path.read_text("utf-8")))


def test_core_names_no_option_of_a_model():
    fits = {v for module in library() for v in vars(module).values() if isinstance(v, jaxclf.Fit)}
    options = {name for fit in fits for name in fit.abilities.keywords} - CONVENTIONS
    assert {"C", "head", "epochs", "max_depth"} <= options
    for path in modules("core"):
        assert not options & set(options_named(path.read_text("utf-8"))), path.name


@pytest.mark.parametrize(
    ("check", "offender"),
    [
        (tracer_checks, "x if isinstance(x, jax.core.Tracer) else y"),
        (tracer_checks, "from jaxclf.core.arrays import is_traced as t"),
        (options_named, 'options.get("head")'),
        (options_named, '"nu" in options'),
        (options_named, '"a smaller {C}"'),
        (fits_in, {jaxclf.svm.fit: print}),
    ],
)
def test_the_checks_find_what_they_look_for(check, offender):
    assert list(check(offender))
