from typing import NamedTuple

import pytest

from jaxclf.cli.app import run


class Outcome(NamedTuple):
    status: int
    out: list[str]
    err: str


@pytest.fixture
def jaxclf(capsys, tmp_path, monkeypatch):
    """Run the command in this process, in an empty folder. It must succeed unless `fails`."""
    monkeypatch.chdir(tmp_path)

    def command(*arguments, fails=False):
        status = run(list(map(str, arguments)))
        out, err = capsys.readouterr()
        assert bool(status) == fails, err
        if fails:
            assert not out and err.splitlines()[-1].startswith("error: ") and "Traceback" not in err
        return Outcome(status, out.splitlines(), err)

    return command


@pytest.fixture
def write(tmp_path):
    """Write a file, in which ` / ` ends a line."""

    def to_file(name, text):
        (tmp_path / name).write_text(text.replace(" / ", "\n") + "\n", encoding="utf-8")
        return tmp_path / name

    return to_file


@pytest.fixture
def blobs(write, X3, y3):
    """A LIBSVM-format file of three classes."""
    return write("blobs", " / ".join(f"{y} 1:{a} 2:{b}" for (a, b), y in zip(X3, y3, strict=True)))
