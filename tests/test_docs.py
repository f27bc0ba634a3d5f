"""Every Python example in the README and the manual runs, and every link leads somewhere."""

import inspect
import re
from pathlib import Path

import pytest

from docs import make_api

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_resolve(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    text = page.read_text(encoding="utf-8")
    prose = re.sub(r"```.*?```|`.*?`", "", text, flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
    namespace = {"__name__": "__main__"}
    for block in re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        exec(compile(block, page.name, "exec"), namespace)


def test_the_api_reference_is_current():
    assert make_api.PAGE.read_text(encoding="utf-8") == make_api.page(), "run docs/make_api.py"


def test_every_public_function_describes_its_arguments_and_result_and_has_an_example():
    lacking = []
    for package, module, name in make_api.public_names():
        value = getattr(module, name)
        text = inspect.cleandoc(value.__doc__ or "")
        wanted = [r"\w"]
        if not inspect.isclass(value):
            signature = inspect.signature(value)
            wanted = ["Args:", ">>> ", *(rf"\b{each}\b.*:" for each in signature.parameters)]
            wanted += ["Returns:|Yields:"] * (signature.return_annotation is not None)
        lacking += [(f"{package}.{name}", each) for each in wanted if not re.search(each, text)]
    assert not lacking, "\n".join(map(str, lacking))
