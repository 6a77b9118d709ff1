"""The vectorised steps against slow, obvious ones, on random tracks."""

import functools
import random

import numpy as np
import pandas as pd
import pytest
import shapely

import geostreamz as gs
from geostreamz.geo.geodesy.buffers import buffered
from tests.scenes import FIX, at, fix, real_week, result, seconds, stored
from tests.steps.fences.slow_geofence import NEVER, SlowGeofence

ALWAYS, MARGIN = (-NEVER, NEVER), 130_000


def random_shape(rng):
    x, y = rng.randrange(6), rng.randrange(6)
    if rng.random() < 0.5:
        return shapely.box(x, y, x + rng.randint(1, 4), y + rng.randint(1, 4))
    return shapely.Point(x, y).buffer(rng.uniform(1, 3), quad_segs=2)


def random_fixes(rng, count, *, lateness=0):
    """Half-degree positions often lie on an edge, and whole seconds often tie."""
    fixes, now = [], 0
    for number in range(count):
        now += rng.choice([0, 0, 1, 1, 3, 12])
        x = None if rng.random() < 0.08 else rng.randrange(18) / 2
        late = rng.randint(0, lateness) * (rng.random() < 0.2)
        fixes.append(fix(now - late, x, f"track {rng.randrange(7)}", rng.randrange(18) / 2, number))
    return fixes


def inside(shapes, record):
    if record["x"] is None:
        return []
    return [name for name, shape in shapes.items() if shape.intersects(shapely.Point(record["x"], record["y"]))]


def in_seconds(record):
    return record | {"t": seconds([record["t"]])[0]}


def as_lists(rows):
    rows = rows.assign(t=seconds(rows["t"]), visit_start=seconds(rows["visit_start"]))
    return rows[["id", "n", "t", "transition", "fence", "cause", "visit_start", "visit_seconds"]].to_numpy().tolist()


def random_fence(rng, timed):
    since = rng.randrange(-50, 300)
    return random_shape(rng), *((since, since + rng.randrange(200)) if timed and rng.random() < 0.6 else ALWAYS)


def put(fences, name, fence):
    limits = {} if fence[1:] == ALWAYS else {"active_from": at(fence[1]), "active_until": at(fence[2])}
    fences.add(name, fence[0], **limits)


@functools.cache
def widened(shape):
    return buffered(np.array([shape]), np.array([MARGIN]), "EPSG:4326")[0]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(48))
@pytest.mark.sweep(4)
def test_geofence_at_any_split_with_late_rows_edits_and_restarts(seed):
    given = []
    for split in (random.Random(1), random.Random(2)):
        rng = random.Random(seed)
        timed, margin, cross = (seed % 4 and rng.random() < 0.4 for _ in range(3))
        shapes = {f"fence {number}": random_fence(rng, timed) for number in range(rng.randint(0, 8))}
        options = {name: rng.choice([1, 4, 25]) for name in ("dwell", "enter_hold", "exit_hold") if rng.random() < 0.5}
        options = {"expire_after": rng.choice([5, 25, 10_000]), **(options if seed % 4 else {})}
        options |= {"cross_within": 15} if cross else {}
        slow, fences = SlowGeofence(shapes, **options, widen=widened if margin else None), gs.Geofences()
        for name, fence in shapes.items():
            put(fences, name, fence)
        options |= {"exit_margin": MARGIN if margin else None, "transitions": ["enter", "exit", *["cross"] * cross]}
        fast = gs.testing.Harness(gs.testing.source(FIX).geofence(fences, **options, name="fence"))
        waiting = []
        for record in random_fixes(rng, 150, lateness=15):
            slow.take(in_seconds(record))
            waiting.append(record)
            edits = rng.random() < 0.03
            if edits or split.random() < 0.06:
                fast.feed(waiting)
                waiting = []
                if split.random() < 0.3:
                    fast.restart()
            if edits:
                name = f"fence {rng.randrange(9)}"
                if name in shapes and rng.random() < 0.5:
                    del shapes[name]
                    fences.remove(name)
                else:
                    shapes[name] = random_fence(rng, timed)
                    put(fences, name, shapes[name])
                slow.edit(shapes)
        fast.feed(waiting)
        assert as_lists(fast.rows()) == slow.rows
        assert fast.stats().loc["fence", "late"] == slow.late
        assert set(zip(fast.current()["id"], fast.current()["fence"], strict=True)) == slow.inside_now()
        given.append(fast.rows())
    pd.testing.assert_frame_equal(*given)
    assert given[0].query("transition == 'enter'")["visit_id"].is_unique


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("batch_rows", [1, 7, 10_000])
def test_geofence_and_geotag_behind_a_split_and_a_merge(seed, batch_rows):
    rng = random.Random(seed)
    shapes = {f"fence {number}": random_shape(rng) for number in range(8)}
    records, slow = (
        random_fixes(rng, 120),
        SlowGeofence({name: (drawn, *ALWAYS) for name, drawn in shapes.items()}, expire_after=20),
    )
    for record in records:
        slow.take(in_seconds(record))

    service = gs.Service("split and merge", batch_rows=batch_rows)
    fixes, fences = stored(service, records), gs.Geofences(shapes)
    # One branch goes through a thread of its own, so that the two reach the merge at different moments.
    slow_branch = fixes.filter("n % 3 == 0").apply(lambda frame: frame, returns=FIX)
    merged = fixes.filter("n % 3 != 0").merge(slow_branch)
    transitions = merged.geofence(fences, expire_after=20, name="fence").output(gs.outputs.Memory(), name="transitions")
    tagged = merged.geotag(fences).geotag(fences, into="smallest", choose="smallest").output(gs.outputs.Memory())
    assert service.run().loc["fence", "late"] == 0

    assert len(slow.rows) > 20
    assert as_lists(transitions.to_pandas()) == slow.rows
    tags = tagged.to_pandas()
    assert tags["fences"].tolist() == [inside(shapes, record) for record in records]
    areas = dict(zip(shapes, fences.current().areas, strict=True))
    smallest = [min(inside(shapes, record), key=areas.get, default="") for record in records]
    assert tags["smallest"].fillna("").tolist() == smallest


@pytest.mark.long
def test_holds_dwells_and_crossings_of_a_real_week(service, real_data):
    ships = real_week(real_data)
    fences = gs.Geofences.read(gs.sample.ZONES).select("Buttermilk.*|The Narrows|Hudson.*")
    options = {"expire_after": 7200, "dwell": 900, "enter_hold": 120, "exit_hold": 300, "cross_within": 900}
    shapely.prepare(fences.current().shapes)
    slow = SlowGeofence({fence.name: (fence.shape, *ALWAYS) for fence in fences}, **options)
    for record in ships.assign(t=seconds(ships["t"])).to_dict("records"):
        slow.take(record)
    rows = result(stored(service, ships).geofence(fences, transitions=["enter", "exit", "cross"], **options))
    assert rows["transition"].value_counts().reindex(["enter", "exit", "dwell", "cross"]).min() > 10
    assert as_lists(rows) == slow.rows


def test_kept_rows_survive_the_tidying_of_their_log():
    fences = gs.Geofences({"H": shapely.box(0, 0, 1, 1)})
    run = gs.testing.Harness(gs.testing.source(FIX).geofence(fences, transitions="exit"))
    run.feed(fix(0, id="parked", n=-1))
    for number in range(70):
        run.feed(pd.DataFrame({**fix(number, id="busy"), "n": range(number * 1000, number * 1000 + 1000)}))
        run.feed(fix(number, id=f"once {number:02}", n=number))
    fences.remove("H")
    assert run.rows()["n"].tolist() == [69_999, *range(70), -1]
