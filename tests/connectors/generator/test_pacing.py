import time

import pytest

import geostreamz as gs
from geostreamz.runtime.sources import pacing
from tests.scenes import result, until


def numbered(**options):
    return gs.inputs.Generator(fields={"n": "event_number()"}, **options)


class Paced:
    """A running generator, and the clock that its throttle reads."""

    def __init__(self, service, monkeypatch):
        self.service, self.now, self.readings = service, 0.0, 0
        monkeypatch.setattr(pacing, "monotonic", self._read)

    def _read(self):
        self.readings += 1
        return self.now

    def start(self, **options):
        flow = self.service.input(numbered(**options), name="made")
        self.memory = flow.output(gs.outputs.Memory(last=100_000))
        self.service.start()
        self.expect(0, 0)

    def made(self):
        return self.service.stats().loc["made", "out"]

    def expect(self, seconds, events):
        """Move the clock, and see that just so many events have left, also some ticks later."""
        self.now = seconds
        until(lambda: self.made() >= events)
        readings = self.readings
        until(lambda: self.readings > readings + 2 or self.service.status != "running")
        assert self.made() == events


@pytest.fixture
def paced(service, monkeypatch):
    return Paced(service, monkeypatch)


@pytest.mark.parametrize(
    ("events", "blocksize", "rate", "seconds"), [(100, 10, 1, 10), (100, 1, 10, 10), (16_384, 256, 1024, 16)]
)
def test_the_real_rate_is_the_larger_of_blocksize_and_rate(paced, events, blocksize, rate, seconds):
    paced.start(events=events, blocksize=blocksize, rate=rate)
    paced.expect(seconds / 2, events / 2)
    paced.expect(seconds - 0.001, events - blocksize)
    assert paced.service.status == "running"
    paced.expect(seconds, events)
    assert paced.service.wait(30)
    assert paced.memory.to_pandas().n.tolist() == list(range(1, events + 1))


@pytest.mark.slow
def test_in_real_time_no_block_comes_early(service):
    began = time.monotonic()
    assert len(result(service.input(numbered(events=1024, blocksize=256, rate=1024)))) == 1024
    assert 1 <= time.monotonic() - began < 10


@pytest.mark.slow
def test_late_and_uneven_ticks_cause_no_drift(paced):
    paced.start(rate=7, blocksize=3)
    for seconds in (0.4, 0.8, 1.2, 1.6, 2.0, 1000.1, 86_400 * 30):
        paced.expect(seconds, int(seconds * 7 // 3) * 3)


def test_a_pause_is_added_to_each_block(paced):
    paced.start(rate=20, blocksize=10, pause="1500ms")
    paced.expect(5.9, 20)
    paced.expect(6, 30)


def test_a_surge_ends_each_period(paced):
    paced.start(rate=10, surges={"factor": 5, "lasts": "10s", "every": "1min"})
    for seconds, events in [(50, 500), (51, 550), (60, 1000), (61, 1010), (600, 10_000)]:
        paced.expect(seconds, events)


def test_with_no_rate_it_waits_for_nothing(paced, service):
    assert len(result(service.input(numbered(events=200_000, blocksize=10)))) == 200_000


def test_with_no_events_it_goes_on_until_it_is_stopped(service):
    last = service.input(numbered(), name="made").output(gs.outputs.Memory(last=1))
    service.start()
    until(lambda: service.stats().loc["made", "out"] > 1_000_000)
    service.stop()
    assert service.status == "stopped"
    assert last.to_pandas().n.item() == service.stats().loc["made", "out"]


def test_time_in_a_pause_is_not_made_up_for(paced, service, monkeypatch):
    paced.start(rate=10)
    paced.expect(1, 10)
    held, hold = [], pacing.RateLimit.hold
    monkeypatch.setattr(pacing.RateLimit, "hold", lambda self: held.append(hold(self)))
    service.pause()
    until(lambda: held)  # the fake clock must not leap before the pause has taken effect
    paced.now = 100
    service.resume()
    paced.expect(100, 10)
    paced.expect(101, 20)


def test_set_rate_holds_from_then_until_the_next_start(paced, service):
    paced.start(rate=10, events=5000)
    paced.expect(2, 20)
    service.set_rate("made", 1000, blocksize=400)
    paced.expect(3, 820)
    service.start()
    paced.expect(4, 830)
    service.set_rate("made", None)
    assert service.wait(30)
    assert paced.memory.to_pandas().n.tolist() == list(range(1, 5001))


def test_a_cell_run_again_with_another_pace_goes_on_where_it_was(paced, service):
    walk = gs.inputs.Generator(fields={"n": "last(0) + 1"}, rate=1000)
    service.input(walk, name="made").output(gs.outputs.Memory(last=100_000))
    service.start()
    paced.expect(0, 0)
    paced.expect(5, 5000)
    memory = service.input(walk.copy(rate=10, events=5010), name="made").output(gs.outputs.Memory(last=100_000))
    service.start()
    paced.expect(5, 5000)
    paced.expect(6, 5010)
    assert service.wait(30)
    assert memory.to_pandas().n.tolist()[-10:] == list(range(5001, 5011))


@pytest.mark.parametrize(
    ("name", "rate", "message"), [("mad", 1, "Did you mean 'made'"), ("made", 0, "greater than 0")]
)
def test_set_rate_names_a_mistake(paced, service, name, rate, message):
    paced.start(rate=1)
    with pytest.raises(gs.Error, match=message):
        service.set_rate(name, rate)
