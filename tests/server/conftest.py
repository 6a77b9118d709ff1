import pytest

import geostreamz as gs
from geostreamz.service.deployment import Deployment
from tests.server.client import TOKEN, Client


@pytest.fixture(autouse=True)
def alone(monkeypatch):
    """A server shows every service of its process, so those of other tests are put aside."""
    monkeypatch.setattr(Deployment, "by_name", {})
    monkeypatch.delenv("GEOSTREAMZ_API_TOKEN", raising=False)


@pytest.fixture
def home(folder):
    """The server's folder."""
    (folder / "home").mkdir()
    return folder / "home"


@pytest.fixture
def server(alone, home):
    with gs.serve(home, port=0, token=TOKEN) as made:
        yield made


@pytest.fixture
def api(server):
    return Client(server.url)
