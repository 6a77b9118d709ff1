"""A row that is late goes to its step's port `late`, as it came."""

import pytest

import geostreamz as gs
from tests.scenes import FIX, boxes, fix, live

FENCES = boxes(A=0)
STEPS = {
    "geofence": lambda flow: flow.geofence(FENCES),
    "incident": lambda flow: flow.incident("n > 0"),
    "motion": lambda flow: flow.motion(),
    "idle": lambda flow: flow.idle(),
    "clean_tracks": lambda flow: flow.clean_tracks(),
    "deduplicate": lambda flow: flow.deduplicate("id", within="20s"),
    "throttle": lambda flow: flow.throttle("5s"),
    "reorder": lambda flow: flow.reorder("5s"),
    "proximity": lambda flow: flow.proximity("1km"),
    "previous": lambda flow: flow.filter("n > previous(n)"),
    "join": lambda flow: flow.filter("n < 0").join(flow.drop("y"), prefix="other_"),
}
ROWS = [fix(100, n=0), fix(110, n=1), fix(118, n=2), fix(50, n=3), fix(119, n=4)]


@pytest.mark.parametrize("step", STEPS)
def test_a_late_row_goes_to_the_port(step):
    run = gs.testing.Harness(STEPS[step](gs.testing.source(FIX)))
    run.feed(ROWS)
    assert run.rows("late").to_dict("records") == [{k: v for k, v in ROWS[3].items() if (step, k) != ("join", "y")}]
    assert run.stats().iloc[-1]["late"] == 1


def test_a_live_service_tells_of_the_first(service):
    stream, flow = live(service)
    late = flow.motion(name="speeds")["late"].output(gs.outputs.Memory(last=9))
    service.start()
    for row in [*ROWS, fix(60, n=5)]:
        stream.emit(row)
        service.flush()
    assert late.to_pandas()["n"].tolist() == [3, 5]
    assert sum("speeds" in notice and "'late'" in notice for notice in service.notices()) == 1


def test_fences_from_a_flow_give_late_positions_and_late_fences():
    events = gs.testing.source(FIX)
    run = gs.testing.Harness(events.filter("id == 'a'").geofence(events.filter("id == 'storm'").buffer("1km")))
    run.feed([fix(9, id="storm"), fix(10), fix(5, id="storm", n=1), fix(6, n=2)])
    late = run.rows("late")[["id", "n", "fences_id", "fences_n"]].astype(object)
    assert late.where(late.notna(), None).to_numpy().tolist() == [[None, None, "storm", 1], ["a", 2, None, None]]


def test_a_branch_called_late_gets_only_what_meets_its_condition():
    run = gs.testing.Harness(gs.testing.source(FIX).choice({"late": "n == previous(n) + 2"}))
    run.feed(ROWS)
    assert run.rows("late")["n"].tolist() == [4]
    assert run.stats().iloc[-1][["late", "out"]].tolist() == [1, 4]
