"""The examples in docstrings and in the manual are run."""

import contextlib
import doctest
import importlib
import pkgutil
import re
import socket

import pytest

import geostreamz
from tests.manual import LOOPBACK, PAGES, ROOT, Reader, blocks_of
from tests.manual_settings import SETTINGS

MODULES = [module.name for module in pkgutil.walk_packages(geostreamz.__path__, "geostreamz.")]
CANNOT_RUN = {
    "pip install": "It needs a package index. .ci/run installs the project, and runs the checks and the demo.",
    "[Unit]": "It needs systemd, and root.",
    "FROM python": "It needs Docker, and an image registry.",
    "docker build": "It needs Docker, and an image registry.",
    "[project]": "It is part of a plug-in's pyproject.toml. tests/examples tries the plug-in by its entry point.",
}
"""The blocks that are not run, by their first words."""


@pytest.fixture
def loopback_only(monkeypatch):
    """Refuse to look up or connect to another host, and fail the test even if the refusal is caught."""
    refused, look_up, connect = [], socket.getaddrinfo, socket.socket.connect

    def check(host):
        if host not in LOOPBACK:
            refused.append(host)
            raise OSError(f"{host} is not this machine")

    def checked_look_up(host, *more, **options):
        check(host)
        return look_up(host, *more, **options)

    def checked_connect(self, address):
        if isinstance(address, tuple):
            check(address[0])
        return connect(self, address)

    monkeypatch.setattr(socket, "getaddrinfo", checked_look_up)
    monkeypatch.setattr(socket.socket, "connect", checked_connect)
    yield
    assert refused == []


def runnable(page):
    return [block for block in blocks_of(page) if not block.code.startswith(tuple(CANNOT_RUN))]


@pytest.mark.slow
def test_docstring_examples(folder):
    modules = [importlib.import_module(name) for name in MODULES if not name.endswith("__main__")]
    results = [doctest.testmod(module) for module in modules]
    assert sum(result.attempted for result in results) > 10
    assert not any(result.failed for result in results)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if runnable(page)])
def test_a_page_runs_from_top_to_bottom(folder, loopback_only, monkeypatch, page):
    with Reader(page) as reader, SETTINGS[page](reader, monkeypatch) if page in SETTINGS else contextlib.nullcontext():
        for block in runnable(page):
            reader.run(block)


def test_no_block_is_missed_and_no_setting_or_excuse_is_left_over():
    for page in PAGES:
        fences = re.findall(r"^[ >]*(?:```|~~~)", (ROOT / page).read_text(encoding="utf-8"), re.MULTILINE)
        assert len(fences) == 2 * len(blocks_of(page)), page
    codes = [block.code for page in PAGES for block in blocks_of(page)]
    assert [words for words in CANNOT_RUN if not any(code.startswith(words) for code in codes)] == []
    assert [page for page in SETTINGS if not runnable(page)] == []


def test_links_in_the_manual_lead_somewhere():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
    links = [
        (page, link) for page in pages for link in re.findall(r"]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    ]
    assert len(links) > 10
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
