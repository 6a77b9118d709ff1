import os
import signal
from collections import Counter
from pathlib import Path

import pytest

import geostreamz as gs
from tests import servers

MARKS_OF_FIXTURES = {
    "browser": {"chromium"},
    "server": {"broker", "cluster", "dask_cluster", "koop", "sql", "bucket"},
    "slow": {"real_data"},
}
cases_seen = Counter()


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config):
    """Have a bare ``pytest`` run the quick tests, on every core. Paths or ``-m`` run all that they select."""
    option = config.option
    if config.args_source is pytest.Config.ArgsSource.TESTPATHS and not option.markexpr:
        option.markexpr = f"not ({' or '.join(MARKS_OF_FIXTURES)})"
        if option.numprocesses is None and not hasattr(config, "workerinput"):
            option.numprocesses, option.maxprocesses, option.dist = "logical", 4, "loadfile"
    return (yield)


def pytest_configure():
    # A shell ignores SIGINT in what it starts in the background, and so would every process that a test starts.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_itemcollected(item):
    for mark, fixtures in MARKS_OF_FIXTURES.items():
        if fixtures.intersection(getattr(item, "fixturenames", ())):
            item.add_marker(mark)
    if sweep := item.get_closest_marker("sweep"):
        if cases_seen[item.function] % sweep.args[0]:
            item.add_marker("long")
        cases_seen[item.function] += 1


def pytest_runtest_setup(item):
    servers.is_allowed = bool(item.get_closest_marker("server"))


@pytest.fixture(scope="session")
def real_data():
    """The folder of real tracks, fences and feeds, which is not part of the repository."""
    folder = os.environ.get("GEOSTREAMZ_TEST_DATA")
    if not folder:
        pytest.skip("GEOSTREAMZ_TEST_DATA does not name a folder of real test data")
    return Path(folder).resolve()


@pytest.fixture
def service(request):
    """A service with a name of its own, stopped when the test ends."""
    made = gs.Service(request.node.nodeid)
    yield made
    made.stop(drain=False)


@pytest.fixture(autouse=True)
def working_folder(tmp_path_factory, monkeypatch):
    """Keep the state folders that services make by default out of the repository, and apart."""
    monkeypatch.chdir(tmp_path_factory.mktemp("working"))


@pytest.fixture
def folder(tmp_path, monkeypatch, working_folder):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
