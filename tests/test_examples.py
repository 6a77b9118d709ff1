"""The examples in docstrings and in the manual are run."""

import doctest
import importlib
import pkgutil
import re
from pathlib import Path

import pytest

import geostreamz

ROOT = Path(__file__).parent.parent
MODULES = [module.name for module in pkgutil.walk_packages(geostreamz.__path__, "geostreamz.")]
PAGES = ["README.md", "docs/services.md", "docs/writing-a-step.md", "docs/generator.md", "docs/movers.md"]
PAGES += ["docs/planning.md", "docs/sas.md", "docs/state.md", "docs/cluster.md"]
PAGES += sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/steps*.md"))


def test_docstring_examples(folder):
    modules = [importlib.import_module(name) for name in MODULES if not name.endswith("__main__")]
    results = [doctest.testmod(module) for module in modules]
    assert sum(result.attempted for result in results) > 10
    assert not any(result.failed for result in results)


@pytest.mark.parametrize("page", PAGES)
def test_the_python_on_a_page_runs_from_top_to_bottom(folder, page):
    blocks, names = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL), {}
    assert blocks
    try:
        for block in blocks:
            exec(block, names)
    finally:
        for value in names.values():
            if isinstance(value, geostreamz.Service):
                value.stop()
            elif type(value).__module__.startswith("geostreamz_widgets"):
                value.close()


def test_links_in_the_manual_lead_somewhere():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
    links = [
        (page, link) for page in pages for link in re.findall(r"]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    ]
    assert len(links) > 10
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
