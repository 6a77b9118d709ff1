"""The vectorised steps against slow, obvious ones, on random tracks."""

import random

import pandas as pd
import pytest
import shapely

import geostreamz as gs
from tests.scenes import FIX, at, fix, seconds, stored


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


class SlowGeofence:
    def __init__(self, shapes, expiry):
        self.shapes, self.expiry = dict(shapes), expiry
        self.tracks, self.rows, self.late, self.clock = {}, [], 0, -1e9

    def take(self, record):
        time = seconds([record["t"]])[0]
        self.clock = max(self.clock, time)
        for due, key in sorted((track["heard"] + self.expiry, key) for key, track in self.tracks.items()):
            if due < self.clock:
                self.move(self.tracks.pop(key), [], due, "expired")
        track = self.tracks.setdefault(record["id"], {"newest": time, "visits": {}, "last": None})
        track["heard"] = self.clock
        if time < track["newest"]:
            self.late += 1
            return
        track["newest"] = time
        if record["x"] is not None:
            cause = "moved" if track["last"] else "first_seen"
            track["last"] = record
            self.move(track, inside(self.shapes, record), time, cause)

    def edit(self, shapes):
        before, self.shapes = self.shapes, dict(shapes)
        for _, track in sorted(self.tracks.items()):
            if track["last"]:
                self.move(track, inside(self.shapes, track["last"]), self.clock, "fence_changed", before)

    def move(self, track, now_in, time, cause, before=()):
        for name in {**self.shapes, **dict(before)}:
            if name in track["visits"] and name not in now_in:
                self.give(track, "exit", name, time, cause, track["visits"].pop(name))
        for name in now_in:
            if name not in track["visits"]:
                track["visits"][name] = time
                self.give(track, "enter", name, time, cause, time)

    def give(self, track, transition, name, time, cause, start):
        last = track["last"]
        self.rows.append([last["id"], last["n"], at(time), transition, name, cause, at(start), max(time - start, 0)])


def as_lists(rows):
    return rows[["id", "n", "t", "transition", "fence", "cause", "visit_start", "visit_seconds"]].to_numpy().tolist()


@pytest.mark.parametrize("seed", range(25))
def test_geofence_at_any_split_with_late_rows_edits_and_restarts(seed):
    given = []
    for split in (random.Random(1), random.Random(2)):
        rng = random.Random(seed)
        shapes = {f"fence {number}": random_shape(rng) for number in range(rng.randint(0, 8))}
        fences, expiry = gs.Geofences(shapes), rng.choice([5, 20, 10_000])
        slow = SlowGeofence(shapes, expiry)
        fast = gs.testing.Harness(gs.testing.source(FIX).geofence(fences, expire_after=expiry, name="fence"))
        waiting = []
        for record in random_fixes(rng, 150, lateness=15):
            slow.take(record)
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
                    shapes[name] = random_shape(rng)
                    fences.add(name, shapes[name])
                slow.edit(shapes)
        fast.feed(waiting)
        assert as_lists(fast.rows()) == slow.rows
        assert fast.stats().loc["fence", "late"] == slow.late
        given.append(fast.rows())
    pd.testing.assert_frame_equal(*given)
    assert given[0].query("transition == 'enter'")["visit_id"].is_unique


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("batch_rows", [1, 7, 10_000])
def test_geofence_and_geotag_behind_a_split_and_a_merge(seed, batch_rows):
    rng = random.Random(seed)
    shapes = {f"fence {number}": random_shape(rng) for number in range(8)}
    records, slow = random_fixes(rng, 120), SlowGeofence(shapes, 20)
    for record in records:
        slow.take(record)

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


def test_kept_rows_survive_the_tidying_of_their_log():
    fences = gs.Geofences({"H": shapely.box(0, 0, 1, 1)})
    run = gs.testing.Harness(gs.testing.source(FIX).geofence(fences, transitions="exit"))
    run.feed(fix(0, id="parked", n=-1))
    for number in range(70):
        run.feed(pd.DataFrame({**fix(number, id="busy"), "n": range(number * 1000, number * 1000 + 1000)}))
        run.feed(fix(number, id=f"once {number:02}", n=number))
    fences.remove("H")
    assert run.rows()["n"].tolist() == [69_999, *range(70), -1]
