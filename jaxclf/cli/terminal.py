"""Messages on standard error, in which a file's text can never act as a control sequence."""

import contextlib
import logging
import re
import sys
import warnings
from collections.abc import Iterator

__all__ = ["inert", "notes", "quietly", "say"]

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_log = logging.getLogger("jaxclf")


def inert(text: object) -> str:
    """One line, with control characters spelled out."""
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), str(text))


def say(message: object) -> None:
    print(inert(message), file=sys.stderr)


class _Say(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


@contextlib.contextmanager
def notes() -> Iterator[None]:
    """Show what the library logs, and each warning as one line."""
    handler, level = _Say(), _log.level
    _log.addHandler(handler)
    _log.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings(action="default", category=UserWarning):
            warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation")
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            yield
    finally:
        _log.removeHandler(handler)
        _log.setLevel(level)


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Show nothing that the library logs, for work that repeats what has been reported."""
    level = _log.level
    _log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        _log.setLevel(level)
