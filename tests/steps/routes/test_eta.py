import math

import numpy as np
import pytest
import shapely

import geostreamz as gs
from tests.scenes import at
from tests.steps.streets.grid_town import DEGREES, drive
from tests.steps.tracks.voyages import columns, fed, one_by_one, wandering, week


def squares(**corners):
    return gs.Geofences(
        {name: shapely.box(*(corner * DEGREES), *((np.add(corner, 400)) * DEGREES)) for name, corner in corners.items()}
    )


def story(records, fences=None, **options):
    rows = fed(lambda flow: flow.eta(fences or squares(A=(5005, -200)), **options), records).rows()
    return [(round(t), status, eta and round(eta, 1)) for t, status, eta in columns(rows, "t", "status", "eta")]


def test_an_approach_and_its_arrival():
    records = drive((0, 0), (6000, 0), every=100)
    updates = [(t, "update", 500.5) for t in (400, 500)]
    assert story(records[:-1] + drive((5100, 0), (6000, 0), start=510), within="4min") == [
        (300, "approaching", 500.5),
        *updates,
        (510, "arrived", 510),
    ]
    assert story(records, within="4min", updates=False) == [
        (300, "approaching", 500.5),
        (600, "arrived", 600),
    ]  # between two fixes


def test_passing_by_leaving_and_lying_inside_are_no_approach():
    for path in ([(0, 500), (9000, 500)], [(4000, 0), (0, 0)], [(5100, 0), (5300, 0), (9000, 0)]):
        assert story(drive(*path, every=20)) == []


def test_a_short_swerve_keeps_an_approach_and_a_turn_abandons_it():
    records = drive((0, 0), (1000, 0), (1000, 100), (2000, 100), (2000, 3000), every=10)
    assert story(records, updates=False) == [(10, "approaching", 500.5), (330, "abandoned", None)]


def test_a_tracks_own_destination_counts_whatever_its_course():
    fences, records = squares(a=(3000, 3000), b=(2000, -200)), drive((0, 0), (3200, 0), (3200, 3100), every=31)
    rows = fed(lambda flow: flow.eta(fences, to="id", updates=False), records).rows()
    assert columns(rows, "fence", "status") == [("a", "approaching"), ("a", "arrived")]
    assert rows["eta_seconds"][0] == pytest.approx(410, rel=0.1)


def test_silence_and_a_fence_that_goes_abandon_it():
    fences = squares(A=(5005, -200), B=(7000, -200))
    run = fed(lambda flow: flow.eta(fences), drive((0, 0), (200, 0), every=20))
    assert columns(run.current(), "fence", "eta_seconds") == [("A", 480.5), ("B", 680)]
    fences.remove("A")
    run.restart()
    run.advance(to=at(4000))
    rows = run.rows()
    assert columns(rows[2:], "t", "fence", "status") == [(20, "A", "abandoned"), (3620, "B", "abandoned")]
    assert rows["approach_id"][2:].tolist() == rows["approach_id"][:2].tolist()


def slow_eta(rows, fences, within, hold, gap):
    """Cut each fence's outline with the track's course, one position at a time."""
    names, shapes = [fence.name for fence in fences], np.array([fence.shape for fence in fences])
    tree, outlines, tracks, found = shapely.STRtree(shapes), shapely.boundary(shapes), {}, []
    for n, name, time, clock, x, y in (row for row in rows if row[4] is not None):
        if is_new := name not in tracks or clock - tracks[name]["clock"] > gap:
            tracks[name] = {"marks": [(time, x, y)] * 2, "time": time, "open": {}, "inside": set()}
        track, ahead, crossed = tracks[name], {}, set()
        if time - track["marks"][1][0] >= 15:
            track["marks"] = [track["marks"][1], (time, x, y)]
        then, from_x, from_y = track["marks"][0]
        velocity = np.array([x - from_x, y - from_y]) / (time - then or np.inf)
        if 0.25 <= math.hypot(velocity[0] * math.cos(math.radians(y)), velocity[1]) * 111_195 <= 350:
            course = shapely.LineString([(x, y) + velocity * (track["time"] - time), (x, y) + velocity * within])
            for fence in tree.query(course):
                seconds = (
                    (shapely.get_coordinates(course.intersection(outlines[fence])) - (x, y))
                    @ velocity
                    / (velocity @ velocity)
                )
                ahead |= {fence: seconds[seconds >= 0].min()} if (seconds >= 0).any() else {}
                crossed |= {fence} if (seconds < 0).any() else set()
        inside = set(tree.query(shapely.Point(x, y), "intersects"))
        for fence in sorted({*inside, *ahead, *track["open"]}):
            if fence in inside or (fence in crossed and fence in track["open"]):
                track["open"].pop(fence, None)
                found += [(n, names[fence], "arrived", 0)] * (fence not in track["inside"] and not is_new)
            elif fence in ahead:
                found.append((n, names[fence], "update" if fence in track["open"] else "approaching", ahead[fence]))
                track["open"][fence] = time
            elif time - track["open"][fence] >= hold:
                del track["open"][fence]
                found.append((n, names[fence], "abandoned", None))
        track.update(time=time, clock=clock, inside=inside)
    return found


def assert_equals_the_slow_version(records, fences, size, within, hold, gap):
    rows = fed(lambda flow: flow.eta(fences, within=within, hold=hold, gap=gap), records, size).rows()
    times = {row[0]: row[2] for row in one_by_one(records)}
    found = [row for *row, t in columns(rows, "n", "fence", "status", "eta_seconds", "t") if t == times[row[0]]]
    expected = slow_eta(one_by_one(records), fences, within, hold, gap)
    assert [tuple(row[:3]) for row in found] == [row[:3] for row in expected]
    assert [row[3] or 0 for row in found] == pytest.approx([row[3] or 0 for row in expected], abs=0.06)
    return len(found)


@pytest.mark.parametrize("seed", [0, 3, 5, 8])
def test_it_equals_the_slow_version(seed):
    records = [one for one in wandering(seed) if one["x"] not in (None, 5.0)]
    rng, home = np.random.default_rng(seed), np.array([records[0]["x"], records[0]["y"]])
    centres = shapely.points(home + rng.normal(0, 0.002, (12, 2)))
    rings = shapely.difference(shapely.buffer(centres, 8e-4), shapely.buffer(centres, 3e-4))
    fences = gs.Geofences({f"f{n:02}": ring for n, ring in enumerate(rings)})
    assert assert_equals_the_slow_version(records, fences, [None, 7][seed % 2], 120, 20, 3600) > 100


@pytest.mark.slow
def test_it_equals_the_slow_version_on_real_tracks(real_data):
    assert (
        assert_equals_the_slow_version(
            week(real_data)[:40_000], gs.Geofences.read(gs.sample.ZONES), 9_000, 900, 120, 3600
        )
        > 1000
    )
