from typing import ClassVar, Literal

import pytest

import geostreamz as gs
from tests.scenes import fix, live, stored


def test_memory_needs_last_on_a_flow_that_never_ends(service):
    for flow in (live(service)[1], stored(service, [fix(0)], loop=True)):
        with pytest.raises(gs.Error, match=r"Memory\(last="):
            flow.output(gs.outputs.Memory())


@pytest.mark.parametrize("batch_rows", [1, 4, 10_000])
def test_last_keeps_exactly_the_newest(service, batch_rows):
    service.batch_rows = batch_rows
    memory = stored(service, [fix(n, n=n) for n in range(10)]).output(gs.outputs.Memory(last=3))
    service.run()
    assert memory.to_pandas()["n"].tolist() == [7, 8, 9]


@pytest.mark.parametrize(("speed", "send", "sends"), [(None, False, True), (1000, False, False), (1000, True, True)])
def test_a_paced_replay_only_shows_what_it_would_send_until_told_to(service, speed, send, sends):
    sent = []

    class Sending(gs.outputs.Writer):
        def write(self, batch):
            sent.extend(batch["id"].to_pylist())
            return gs.steps.Problems.first_of([])

    class Pager(gs.outputs.Output):
        type: Literal["pager"] = "pager"
        reaches_out: ClassVar = True
        destination: ClassVar = "pager"

        def open(self, context):
            return Sending()

    fixes = stored(service, [fix(0)], speed=speed)
    fixes.output(Pager())
    fixes.preview()
    service.run(send=send)
    assert sent == ["a"] * sends
    assert ['"a"' in message for message in service.withheld()["message"]] == [True] * (not sends)
