from types import SimpleNamespace

import pytest

from geostreamz_widgets.shared import panel, timer


class Counter(panel.Panel):
    value = 0

    def snapshot(self):
        return panel.Snapshot({"value": 1 / self.value})


@pytest.fixture
def counter(monkeypatch):
    """A panel whose `ticks` stand in for the timer and the clock."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(timer, "add", lambda callback: None)
    monkeypatch.setattr(panel, "time", SimpleNamespace(monotonic=lambda: clock.now))
    counter = Counter()

    def ticks(count, *, changing):
        sent = []
        counter.send = lambda content, buffers=(): sent.append(content)
        for _ in range(count):
            clock.now += 0.125
            counter.value += changing
            counter.refresh()
        return sent

    counter.ticks = ticks
    counter.tell = lambda message: counter.comm.handle_msg(
        {"content": {"data": {"method": "custom", "content": message}}, "buffers": []}
    )
    yield counter
    counter.close()


def test_a_silent_browser_slows_snapshots_and_never_stops_them(counter):
    assert len(counter.ticks(10, changing=True)) == 10
    sent = counter.ticks(16, changing=True)
    assert len(sent) == 4
    counter.tell({"acknowledge": sent[-1]["number"]})
    assert len(counter.ticks(10, changing=True)) == 10


def test_the_same_snapshot_is_repeated_only_until_a_view_says_hello(counter):
    counter.value = 1
    assert len(counter.ticks(16, changing=False)) == 4
    counter.tell({"hello": True})
    assert counter.ticks(18, changing=False) == [{"value": 1, "number": 5}, {"heartbeat": 5}, {"heartbeat": 5}]


def test_a_fault_is_shown_and_passes(counter):
    assert counter.ticks(1, changing=False)[0]["fault"] == "ZeroDivisionError: division by zero"
    assert counter.ticks(1, changing=True)[0]["value"] == 1
