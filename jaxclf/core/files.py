"""Writing a file all at once."""

import os
import shutil
import uuid
from pathlib import Path

type PathLike = str | os.PathLike[str]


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
