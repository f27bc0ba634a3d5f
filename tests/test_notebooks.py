"""The notebooks run, and are stored small, with their pictures and with nothing of a machine."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[1] / "notebooks"
notebooks = pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem
)


def pictures_of_a_clean_run(notebook):
    """The number of pictures in each cell. No cell may have failed or warned."""
    outputs = [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]
    trouble = [o for cell in outputs for o in cell if "ename" in o or o.get("name") == "stderr"]
    assert trouble == []
    return [sum("image/png" in o.get("data", {}) for o in cell) for cell in outputs]


@notebooks
@pytest.mark.slow
def test_a_run_draws_the_stored_pictures_without_a_warning(path, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(path, 4)
    stored = pictures_of_a_clean_run(notebook)
    NotebookClient(notebook, timeout=600).execute(cwd=str(tmp_path))
    assert any(stored) and pictures_of_a_clean_run(notebook) == stored


@notebooks
def test_the_file_is_small_listed_and_free_of_paths(path):
    text = path.read_text(encoding="utf-8")
    assert len(text) < 1_000_000
    assert f"({path.name})" in (FOLDER / "README.md").read_text(encoding="utf-8")
    assert all((FOLDER / link).exists() for link in re.findall(r"\]\((.*?)\)", text))
    without_pictures = re.sub(r'"image/png": ".*"', "", text)
    assert re.findall(r"""[\s"'(](?:/[\w.-]+){2,}|[A-Z]:\\\\""", without_pictures) == []
