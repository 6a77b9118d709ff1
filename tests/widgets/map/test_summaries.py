"""Trips, stops and coverage on a map."""

import numpy as np
import pytest
import shapely
import streamz

import geostreamz as gs
import geostreamz_widgets as gw
from tests.scenes import FIX, fix, stored, until
from tests.steps.fences.test_limits import FLIGHT
from tests.steps.streets.grid_town import streets
from tests.steps.streets.test_coverage import PLOUGHS, covered
from tests.steps.trips.test_trips import COMMUTE
from tests.widgets.parts import canvas_of


def drawn(shown):
    """Return each layer's count of events, its legend, and whether it has lines and squares."""
    found = {}
    for layer in canvas_of(shown).layers:
        content, buffers = layer.snapshot(layer.points())
        legend = [entry["text"] for _, entries in content["legends"] for entry in entries]
        found[layer.name] = (
            sum(count for _, count in content["groups"]),
            legend,
            bool(buffers[7]),
            254 in np.frombuffer(buffers[4], np.uint8),
        )
    return found


@pytest.mark.parametrize("of", ["flow", "service", "stream"])
def test_every_trip_is_a_line_and_every_stop_a_square(service, of):
    source = streamz.Stream()
    trips = (source.define(FIX) if of == "stream" else stored(service, COMMUTE)).trips(name="trips")
    if of == "stream":
        shown = gw.LiveMap(trips)
        source.emit(COMMUTE)
        trips.finish()
    else:
        trips.output(gs.outputs.Memory())
        shown = gw.LiveMap(service if of == "service" else trips)
        service.run()
    assert (drawn(shown)["trips"], drawn(shown)["stops of trips"]) == ((3, [], True, False), (2, [], False, True))
    shown.close()


@pytest.mark.parametrize("is_late", [False, True])
def test_every_street_is_drawn_by_its_age_even_on_a_map_that_is_opened_later(service, is_late):
    coverage = covered(stored(service, PLOUGHS), name="coverage")
    coverage.output(gs.outputs.Memory())
    if is_late:
        service.run()
    shown = gw.LiveMap(coverage)
    if not is_late:
        service.run()
    count, legend, has_lines, _ = until(lambda: (own := drawn(shown)["coverage"])[0] and own)
    assert (count, legend[0], legend[-1], has_lines) == (len(streets()), "under 15 min ago", "never", True)
    shown.close()


@pytest.mark.parametrize("of", ["flow", "service"])
def test_the_cells_of_the_newest_window_are_shaded_by_its_statistic(service, of):
    records = [fix(0, 50), fix(1, 100), fix(60, 1, n=2), fix(61, 1, n=2), fix(62, 50, n=5)]
    cells = stored(service, records).calculate({"cell": "h3(GEOMETRY, 2)"})
    windows = cells.window("1min", key="cell", stats={"total": "sum(n)"}, name="busy")
    windows.output(gs.outputs.Memory())
    shown = gw.LiveMap(service if of == "service" else windows)
    service.run()
    assert drawn(shown)["busy"] == (2, ["4", "5"], True, False)
    shown.close()


def test_a_fence_holds_only_its_own_tracks_within_its_corridor_and_under_its_ceiling(service):
    roads = gs.Geofences()
    roads.add("road", shapely.LineString([(0, 0), (1, 0)]), fleet=1, ceiling="100m")
    places = {"in": (0.005, 1, 50), "far": (0.02, 1, 50), "other": (0.005, 2, 50), "high": (0.005, 1, 150)}
    records = [fix(0, id=id, y=y, n=n) | {"z": z} for id, (y, n, z) in places.items()]
    stored(service, records, FLIGHT).geofence(roads, within="1km", match={"fleet": "n"}).output(gs.outputs.Memory())
    shown = gw.LiveMap(service)
    service.run()
    assert np.frombuffer(canvas_of(shown).snapshot().buffers[0], "<u4").tolist() == [1]
    assert canvas_of(shown).fences["shapes"][0][1][0][0] == "area"
    shown.close()
