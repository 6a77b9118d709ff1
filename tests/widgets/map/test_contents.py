import pytest

import geostreamz as gs
from geostreamz.extension import FenceUse
from geostreamz_widgets.map.data import contents
from tests.scenes import boxes, fix, stored


@pytest.mark.parametrize(("formula", "shown"), [("n + 1", ["more"]), ("previous(n)", ["rows", "more"])])
def test_a_calculate_stands_for_its_source_unless_it_looks_back(service, formula, shown):
    rows = stored(service, [fix(0)], name="rows")
    for name, flow in {"a": rows, "b": rows.calculate({"m": formula}, name="more")}.items():
        flow.geofence(boxes(A=0), name=name).output(gs.outputs.Memory(), name=f"kept_{name}")
    assert contents.of_service(service.description).positions == shown


def test_fences_of_a_filter_and_of_a_flow_are_shown_with_the_kinds_of_transition(service):
    rows, fences = stored(service, [fix(0)], name="rows"), boxes(A=0)
    zones = rows.filter("inside()", fences=fences).buffer("1km", name="zones")
    rows.geofence(zones, transitions="cross", dwell="1min").output(gs.outputs.Memory())
    shown = contents.of_service(service.description)
    assert (shown.positions, shown.fences, shown.kinds) == (
        ["rows", "zones"],
        [(fences, FenceUse())],
        ["cross", "dwell"],
    )
