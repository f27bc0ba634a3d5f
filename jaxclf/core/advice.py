"""Advice in the caller's terms: only settings that they have, under the names that they use."""

import contextlib
import difflib
import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

__all__ = ["advise", "caller_has", "speaking_for"]

_settings: ContextVar[Mapping[str, str] | None] = ContextVar("settings", default=None)
_STEP_LIMITS = "epochs", "max_steps"


@contextlib.contextmanager
def caller_has(settings: Iterable[str]) -> Iterator[None]:
    """Within this block, advice names only these settings or command-line options.

    The outermost block counts, since it is the one that the user called.
    """
    token = _settings.set(_settings.get() or {name.lstrip("-"): name for name in settings})
    try:
        yield
    finally:
        _settings.reset(token)


@contextlib.contextmanager
def speaking_for(fit: Callable[..., Any], options: Mapping[str, Any]) -> Iterator[None]:
    """`caller_has` the keywords of `fit`; an unknown one is blamed on `fit`, not on its parts."""
    names = {*inspect.signature(fit).parameters}
    if options.get("optimizer") is not None:
        names.add("epochs")
    elif "epochs" not in names and getattr(fit, "__module__", "").startswith("jaxclf."):
        names.add("max_steps")  # The exact solvers take it among their `**options`.
    try:
        with caller_has(names):
            yield
    except TypeError as error:
        found = re.search(r"got an unexpected keyword argument '(\w+)'", str(error))
        if not found or (unknown := found[1]) not in options:
            raise
        meant = [name for name in _STEP_LIMITS if name in names and "iter" in unknown]
        meant += difflib.get_close_matches(unknown, names - {unknown})
        hint = f" Did you mean {meant[0]!r}?" if meant else ""
        raise TypeError(f"{getattr(fit, '__name__', 'The fit')}() {found[0]}.{hint}") from None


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
