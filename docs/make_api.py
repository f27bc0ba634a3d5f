"""Write the API reference from the docstrings: python docs/make_api.py"""

import annotationlib
import importlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jaxclf

PAGE = Path(__file__).with_name("api.md")
_OPENING = """# API reference

This page is made from the docstrings by `python docs/make_api.py`. `jc` is `jaxclf`; n counts rows,
d features and k classes. The estimators have [scikit-learn's parameters](sklearn.md).
"""


def public_names() -> Iterator[tuple[str, Any, str]]:
    """Each public name's module as a user writes it, that module, and the name."""
    packages = [name for name in dir(jaxclf) if name not in jaxclf.__all__]
    for package in ["", *(f".{name}" for name in sorted([*packages, "plot"]))]:
        module = importlib.import_module(f"jaxclf{package}")
        for name in sorted(module.__all__, key=lambda name: (name[0].isupper(), name)):
            yield f"jc{package}", module, name


def signature(name: str, value: Any) -> str:
    """The call without its annotations, whose shapes the docstring gives."""
    if inspect.isclass(value) and not hasattr(value, "__match_args__"):
        return f"class {name}"
    found = inspect.signature(value, annotation_format=annotationlib.Format.STRING)
    shown = [p for p in found.parameters.values() if not p.name.startswith("_")]
    bare = [p.replace(annotation=p.empty, default=_steady(p.default)) for p in shown]
    return name + found.replace(parameters=bare, return_annotation=found.empty).format(max_width=96)


def _steady(default: Any) -> Any:
    """A default whose text is the same in every process."""
    return ... if " at 0x" in repr(default) else default


def page() -> str:
    parts, heading = [_OPENING], None
    for package, module, name in public_names():
        if package != heading:
            heading = package
            parts.append(f"## {package}\n\n{inspect.cleandoc(module.__doc__).splitlines()[0]}\n")
        value = getattr(module, name)
        text = f"{signature(name, value)}\n\n{inspect.cleandoc(value.__doc__)}"
        parts.append(f"### {package}.{name}\n\n```text\n{text}\n```\n")
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
