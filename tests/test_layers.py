"""Imports point down the layers, and never up."""

import ast
from pathlib import Path

import jaxclf

LAYERS = [
    {"core"},
    {"kernels"},
    {"solvers"},
    {"svm", "perceptron", "linear", "naive_bayes", "tree", "mlp"},
    {"multiclass", "selection", "calibration", "approximate"},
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
