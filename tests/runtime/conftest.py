import pytest

from geostreamz.runtime.checkpoint import coordinator
from geostreamz.runtime.sources import arrivals, recorder
from tests.runtime.restarts import Restarts


@pytest.fixture
def runs(request, tmp_path):
    made = Restarts(f"restarted {request.node.nodeid}", tmp_path / "state")
    yield made
    if made.service:
        made.crash()


@pytest.fixture
def no_periodic_checkpoints(monkeypatch):
    """Leave only those of a start, an edit and a stop, so that a crash is known to repeat all since."""
    monkeypatch.setattr(coordinator, "SHORTEST_SECONDS", 3600)
    monkeypatch.setattr(coordinator, "LONGEST_SECONDS", 3600)


@pytest.fixture
def wall_clock(monkeypatch):
    """Return what moves the wall clock on by some seconds."""
    real, ahead = arrivals.wall_clock, []
    for module in (arrivals, recorder):
        monkeypatch.setattr(module, "wall_clock", lambda: real() + int(sum(ahead) * 1e6))
    return ahead.append
