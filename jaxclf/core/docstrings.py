"""Describing the options that fits share in each fit's own docstring."""

import inspect
import re
from collections.abc import Mapping

__all__ = ["with_arguments"]


def with_arguments(doc: str | None, settings: type | None, more: Mapping[str, str]) -> str | None:
    """`doc`, with the attributes of `settings` and the entries of `more` added to its `Args`."""
    doc = inspect.cleandoc(doc or "")
    if not (arguments := _section("Args", doc)):
        return doc or None
    attributes = _section(
        "Attributes", inspect.cleandoc(settings.__doc__ or "") if settings else ""
    )
    lines = [attributes[1]] if attributes else []
    lines += [f"\n    {name}: {text}" for name, text in more.items() if f" {name}:" not in doc]
    return doc[: arguments.end()] + "".join(lines) + doc[arguments.end() :]


def _section(title: str, doc: str) -> re.Match[str] | None:
    return re.search(rf"^{title}:((?:\n +.*)+)", doc, re.MULTILINE)
