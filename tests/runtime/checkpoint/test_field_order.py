"""Text with no header is read by the order of the fields, so a definition in another order is another definition."""

from urllib.request import urlopen

import pytest

import geostreamz as gs
from tests.scenes import until
from tests.servers import free_port

pytestmark = pytest.mark.usefixtures("no_periodic_checkpoints")
XY, YX = (
    gs.Definition(fields={"t": {"type": "date", "unit": "s"}} | dict.fromkeys(order, "double"), time="t")
    for order in ("xy", "yx")
)
BARE = {"type": "csv", "header": False}


def post(source, count):
    urlopen(f"http://127.0.0.1:{source.port}", b"0,4,52\n" * count).close()


def test_the_order_tells_two_definitions_apart():
    assert (XY == YX, XY != YX, XY.copy() == XY, len({XY, YX, XY.copy()})) == (False, True, True, 2)


@pytest.mark.parametrize("count", [1, 300])
def test_a_crash_after_a_new_order_swaps_no_columns(runs, count):
    source = gs.inputs.Http(port=free_port(), format=BARE)
    for definition in (XY, YX):
        runs.start(source=source, definition=definition)
        post(source, count)
        runs.service.flush()
    runs.crash()
    runs.start(source=source, definition=YX)
    assert runs.rows()["x"].tolist() == [52] * count


def test_services_that_share_a_port_each_have_their_order(runs, service):
    source = gs.inputs.Http(port=free_port(), format=BARE)
    runs.start(source=source, definition=XY)
    other = service.input(source, YX).output(gs.outputs.Memory(last=1))
    service.start()
    post(source, 1)
    service.flush()
    assert (runs.rows()["x"].tolist(), other.to_pandas()["x"].tolist()) == ([4], [52])


def test_a_replay_takes_up_a_new_order(runs, folder):
    (folder / "bare.csv").write_text("".join(f"{second},4,52\n" for second in range(10_000)))
    for definition in (XY, YX):
        runs.start(source=gs.inputs.File("bare.csv", format=BARE, speed=100), definition=definition)
        until(lambda: len(runs.memory.to_pandas()))
    assert runs.memory.to_pandas()["x"].iloc[-1] == 52


def test_a_finished_run_begins_again_with_a_new_order(runs, folder):
    (folder / "bare.csv").write_text("0,4,52\n")
    for definition in (XY, YX):
        runs.start(source=gs.inputs.File("bare.csv", format=BARE), definition=definition).wait()
    assert runs.memory.to_pandas()["x"].tolist() == [52]
