"""Trips, stops and coverage on a map."""

import numpy as np
import pytest
import streamz

import geostreamz as gs
import geostreamz_widgets as gw
from tests.scenes import FIX, stored, until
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
