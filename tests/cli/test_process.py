"""What only a whole process shows: imports, the exit status and the compilation cache."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import pytest

from jaxclf.cli.cache import keep_compiled_code


def run(*arguments, home, python=(), **variables):
    environment = {name: v for name, v in os.environ.items() if "CACHE" not in name}
    return subprocess.run(
        [sys.executable, *python, "-m", "jaxclf.cli", *map(str, arguments)],
        env=environment | {"HOME": str(home), **variables},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )


def test_help_loads_neither_scikit_learn_nor_pandas(tmp_path):
    process = run("--help", home=tmp_path, python=["-X", "importtime"])
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert process.returncode == 0 and "compare" in process.stdout
    assert "typer" in imported and not imported & {"sklearn", "pandas", "matplotlib"}


def test_an_error_is_one_line(tmp_path):
    process = run("predict", "nothing", "nowhere", home=tmp_path)
    assert (process.returncode, process.stdout) == (1, "")
    assert process.stderr == "error: nothing: No such file or directory.\n"


def test_the_cache_is_private_and_quiet_whether_usable_or_not(tmp_path, blobs):
    def train(home):
        process = run("train", blobs, "-o", tmp_path / "m", home=home)
        assert process.returncode == 0 and len(process.stderr.splitlines()) == 2, process.stderr

    train(tmp_path)
    cache = tmp_path / ".cache" / "jaxclf"
    first, *others = cache.glob("*-cache")
    assert others and cache.stat().st_mode & 0o777 == 0o700
    first.write_bytes(b"damaged")
    train(tmp_path)
    train(blobs)  # A home in which no folder can be made, even by root.


def test_the_users_own_cache_is_used_and_a_table_needs_no_scikit_learn(tmp_path):
    table, folder = tmp_path / "rows.csv", tmp_path / "own"
    table.write_text("x,kind\n" + "".join(f"{x},{'ab'[x > 4]}\n" for x in range(0, 20, 2)))
    for command in ("train", table, "-o", tmp_path / "m"), ("predict", tmp_path / "m", table):
        timed = ["-X", "importtime"]
        process = run(*command, home=tmp_path, python=timed, JAX_COMPILATION_CACHE_DIR=str(folder))
        imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
        assert process.returncode == 0 and "pandas" in imported and "sklearn" not in imported
    assert any(folder.iterdir()) and not (tmp_path / ".cache").exists()


@pytest.mark.parametrize("mode", [0o777, 0o770])
def test_a_folder_that_others_can_write_is_not_used(mode, tmp_path, monkeypatch):
    (tmp_path / "jaxclf").mkdir()
    (tmp_path / "jaxclf").chmod(mode)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    before = jax.config.jax_compilation_cache_dir
    keep_compiled_code()
    assert jax.config.jax_compilation_cache_dir == before


def test_only_the_command_turns_the_cache_on(jaxclf, blobs):
    before = jax.config.jax_compilation_cache_dir
    jaxclf("train", blobs, "-o", "m", "-m", "naive-bayes")
    assert jax.config.jax_compilation_cache_dir == before
