"""What the readers and writers share: reading text, and writing a file all at once."""

import bz2
import gzip
import lzma
import os
import shutil
import unicodedata
import uuid
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

__all__ = [
    "MOST_ENTRIES",
    "PathLike",
    "check_writable",
    "listing",
    "plain_suffix",
    "read_text",
    "write_atomically",
]

PathLike: TypeAlias = str | os.PathLike[str]

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_MOST_CHARACTERS = 2**30
#: The largest dense matrix that a file may ask for.
MOST_ENTRIES = 2**28


def plain_suffix(path: PathLike) -> str:
    """The file's suffix in lower case, under any suffix of compression."""
    path = Path(str(path).lower())
    return (path.with_suffix("") if path.suffix in _OPENERS else path).suffix


def read_text(path: PathLike, encoding: str = "utf-8") -> str:
    """A plain or compressed file's text, with "\\n" for line ends and composed accents."""
    with _OPENERS.get(Path(path).suffix.lower(), open)(path, "rt", encoding=encoding) as file:
        try:
            text = file.read(_MOST_CHARACTERS + 1)
        except UnicodeError as error:
            raise ValueError(
                f"{path} is not {encoding} text. If it is text, name its encoding, "
                "as in --encoding cp1252 or --encoding utf-16."
            ) from error
        except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
            raise ValueError(f"{path} cannot be unpacked: {error}.") from error
    if len(text) > _MOST_CHARACTERS:
        raise ValueError(f"{path} holds more than the limit of {_MOST_CHARACTERS:,} characters.")
    return unicodedata.normalize("NFC", text.removeprefix("\ufeff"))


def check_writable(path: PathLike) -> Path:
    """The file that a write to `path` replaces, past any link."""
    target = Path(path).resolve()
    if not target.parent.is_dir() or (target.exists() and not target.is_file()):
        raise ValueError(f"Cannot write {path}: it must be a regular file in an existing folder.")
    return target


def write_atomically(path: PathLike, content: bytes) -> None:
    """Replace the file with `content`, or else leave it as it was."""
    target = check_writable(path)
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def listing(items: Iterable[object], most: int = 10) -> str:
    """The first few items, for a message about a file."""
    texts = list(map(str, items))
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more
