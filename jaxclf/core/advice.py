"""Advice in the caller's terms: only settings that they have, under the names that they use."""

import contextlib
import difflib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

__all__ = [
    "advise",
    "are_features_scaled",
    "caller_has",
    "declared_remedies",
    "features_scaled",
    "refuse_unknown",
    "speaking_for",
]

_settings: ContextVar[Mapping[str, str] | None] = ContextVar("settings", default=None)
_remedies: ContextVar[Mapping[Any, Sequence[str]] | None] = ContextVar("remedies", default=None)
_scaled = ContextVar("scaled", default=False)


@contextlib.contextmanager
def caller_has(settings: Iterable[str]) -> Iterator[None]:
    """Within this block, advice names only these settings or command-line options.

    The outermost block counts, since it is the one that the user called.
    """
    with _settings.set(_settings.get() or {name.lstrip("-"): name for name in settings}):
        yield


@contextlib.contextmanager
def speaking_for(keywords: Iterable[str], remedies: Mapping[Any, Sequence[str]]) -> Iterator[None]:
    """`caller_has` the `keywords` of a fit that declares these `remedies` for its statuses."""
    with _remedies.set(remedies), caller_has(keywords):
        yield


@contextlib.contextmanager
def features_scaled(scaled: bool = True) -> Iterator[None]:
    """Within this block, nobody is advised to scale features that are `scaled`."""
    with _scaled.set(scaled):
        yield


def are_features_scaled() -> bool:
    return _scaled.get()


def declared_remedies() -> Mapping[Any, Sequence[str]]:
    """Those of the running fit."""
    return _remedies.get() or {}


def refuse_unknown(function: str, keywords: Collection[str], given: Iterable[str]) -> None:
    """Raise on a keyword that `function` does not take, and suggest the one that was meant."""
    for unknown in given:
        if unknown not in keywords:
            # Other libraries count iterations.
            limits = [name for name in sorted(keywords) if name.endswith(("steps", "epochs"))]
            meant = limits[-1:] if "iter" in unknown else []
            meant += [name for name in keywords if name.lower() == unknown.lower()]
            meant += difflib.get_close_matches(unknown, keywords)
            hint = f" Did you mean {meant[0]!r}?" if meant else ""
            raise TypeError(f"{function}() got an unexpected keyword argument {unknown!r}.{hint}")


def advise(remedies: Iterable[str]) -> str:
    """The remedies that the caller can take, as one clause.

    In a remedy, "{a|b}" stands for the first of those settings that the caller has; without any it
    is left out. A last alternative with a space in it serves if their settings are not known.
    """
    settings, usable = _settings.get() or {}, []
    for remedy in remedies:
        start, _, choices = remedy.rstrip("}").partition("{")
        known = [settings[c] for c in choices.split("|") if c in settings]
        known += [c for c in choices.split("|") if " " in c and not settings]
        if known or not choices:
            usable.append(start + "".join(known[:1]))
    return f"; try {', or '.join(usable)}" if usable else ""
