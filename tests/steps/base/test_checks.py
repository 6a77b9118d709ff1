import pandas as pd
import pytest

import geostreamz as gs
from tests.scenes import boxes, result

UNTIMED = gs.Definition(
    fields={"id": "string", "x": "double", "y": "double"}, track_id="id", geometry={"x": "x", "y": "y"}
)


@pytest.mark.parametrize(
    "step",
    [
        lambda flow: flow.geofence(boxes(A=0), enter_hold="1s"),
        lambda flow: flow.geofence(boxes(A=0), exit_hold="1s"),
        lambda flow: flow.geofence(boxes(A=0), dwell="1s"),
        lambda flow: flow.incident("x > 0", open_hold="1s"),
        lambda flow: flow.incident("x > 0", close_hold="1s"),
        lambda flow: flow.track_gap("1s"),
        lambda flow: flow.join(flow, prefix="other_", max_age="1s"),
        lambda flow: flow.window("1s"),
    ],
)
def test_what_measures_time_rejects_events_with_none(service, step):
    events = service.input(gs.inputs.Frame(pd.DataFrame({"id": ["a", "a"], "x": 0.5, "y": 0.5})), UNTIMED)
    assert result(step(events)).empty
    assert set(service.rejects()["reason"]) == {"the event has no time. Give the definition time=."}
