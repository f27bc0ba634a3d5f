"""What the readers share: reading text, size limits and short lists for messages."""

import bz2
import gzip
import lzma
import unicodedata
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jaxclf.core.files import PathLike

__all__ = ["MOST_CHARACTERS", "MOST_ENTRIES", "listing", "plain_suffix", "read_text"]

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
MOST_CHARACTERS = 2**30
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
            text = file.read(MOST_CHARACTERS + 1)
        except UnicodeError as error:
            raise ValueError(
                f"{path} is not {encoding} text. If it is text, name its encoding, "
                "as in --encoding cp1252 or --encoding utf-16."
            ) from error
        except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
            raise ValueError(f"{path} cannot be unpacked: {error}.") from error
    if len(text) > MOST_CHARACTERS:
        raise ValueError(f"{path} holds more than the limit of {MOST_CHARACTERS:,} characters.")
    return unicodedata.normalize("NFC", text.removeprefix("\ufeff"))


def listing(items: Iterable[object], most: int = 10) -> str:
    """The first few items, for a message about a file."""
    texts = list(map(str, items))
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more
