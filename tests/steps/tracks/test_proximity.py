import math
from collections import defaultdict

import numpy as np
import pandas as pd
import pytest

import geostreamz as gs
from geostreamz.steps.tracks.proximity import positions, step
from tests.scenes import FIX, START, live, result, stored, until
from tests.steps.tracks.voyages import GEOD, columns, east, fed, metres, one_by_one, wandering, week

TOLD = ("t", "id", "other_id", "transition", "cause")


def in_space(x, y):
    x, y = math.radians(x), math.radians(y)
    radius = GEOD.a / math.sqrt(1 - GEOD.es * math.sin(y) ** 2)
    return [
        radius * math.cos(y) * math.cos(x),
        radius * math.cos(y) * math.sin(x),
        radius * (1 - GEOD.es) * math.sin(y),
    ]


class Fix:
    def __init__(self, place, t, before):
        self.place, self.t, self.space = place, t, in_space(*place)
        self.velocity = before and before.velocity
        if before and t > before.t:
            velocity = [(now - then) / (t - before.t) for now, then in zip(self.space, before.space, strict=True)]
            speed = math.hypot(*velocity)
            self.velocity = [0, 0, 0] if speed < 0.25 else velocity if speed <= 350 else None

    def at(self, t):
        if not self.velocity:
            return self.place
        x, y, z = (axis + speed * (t - self.t) for axis, speed in zip(self.space, self.velocity, strict=True))
        return math.degrees(math.atan2(y, x)), math.degrees(math.atan2(z, (1 - GEOD.es) * math.hypot(x, y)))


def slow_proximity(records, distance, margin, max_age, *, temperate=False):
    """Compare each event with every fresh position. In `temperate` waters, first rule out the plainly far ones."""
    fresh, last, near, rows = {}, {}, defaultdict(dict), []
    for _, track, t, clock, x, y in one_by_one(records, with_late=False):
        for due, silent in sorted((due, track) for track, due in fresh.items() if due < clock):
            del fresh[silent]
            for other, start in sorted(near.pop(silent, {}).items()):
                del near[other][silent]
                newer, older = sorted([last[silent], last[other]], key=lambda fix: -fix.t)
                rows.append((due, silent, other, "part", "stale", start, metres(newer.place, older.at(newer.t))))
        if x is None:
            continue
        changes, partners = [], near[track]
        fresh.pop(track, None)
        for other in fresh:
            fix, age = last[other], abs(t - last[other].t)
            if temperate and other not in partners:
                reach = distance + margin + age * math.hypot(*fix.velocity or [0])
                if max(abs(fix.place[0] - x), abs(fix.place[1] - y)) > reach / 50_000:
                    continue
            apart, old = metres((x, y), fix.at(t)), age > max_age
            if other in partners and (old or apart > distance + margin):
                del near[other][track]
                changes.append((t, track, other, "part", "stale" if old else "moved", partners.pop(other), apart))
            elif other not in partners and not old and apart <= distance and (fix.velocity or age <= 60):
                partners[other] = near[other][track] = t
                changes.append((t, track, other, "meet", "moved" if track in last else "first_seen", t, apart))
        rows += sorted(changes, key=lambda row: (row[3] == "meet", row[2]))
        fresh[track], last[track] = clock + max_age, Fix((x, y), t, last.get(track))
    return rows


def assert_gives(run, expected):
    assert columns(run.rows(), *TOLD, "meeting_start") == [row[:-1] for row in expected]
    assert run.rows()["apart_m"].tolist() == pytest.approx([row[-1] for row in expected], abs=0.001)


def in_line(metres_apart, phase):
    """Two ships at 20 knots. The one ahead reports every six minutes, and the other every minute."""
    ahead = [east(t, 10.3 * t + metres_apart, "ahead") for t in range(0, 3600, 360)]
    return sorted(ahead + [east(t, 10.3 * t, "behind") for t in range(phase, 3600, 60)], key=lambda fix: fix["t"])


@pytest.mark.parametrize("phase", [0, 20, 180])
def test_ships_in_line_never_meet(phase):
    assert fed(lambda flow: flow.proximity("200m"), in_line(1850, phase)).rows().empty


def test_ships_side_by_side_meet_and_stay_so_between_their_reports():
    rows = fed(lambda flow: flow.proximity("200m"), in_line(50, 100), 7).rows()
    assert columns(rows, "t", "id", "transition", "other_age_seconds") == [(360, "ahead", "meet", 20)]
    assert rows["apart_m"].tolist() == pytest.approx([50], abs=0.1)


def test_the_meetings_of_the_real_hour_are_near_by_interpolation(real_data):
    ships = pd.read_csv(real_data / "tracks" / "ais_new_york_hour.csv.gz", dtype={"MMSI": str})
    times = pd.to_datetime(ships["BaseDateTime"], utc=True)
    fixes = pd.DataFrame({"id": ships["MMSI"], "t": times, "x": ships["LON"], "y": ships["LAT"], "n": 0})
    fixes, tracks = fixes.sort_values("t", kind="stable"), {}
    for name, track in fixes.groupby("id"):
        tracks[name] = [at.timestamp() for at in track["t"]], track["x"], track["y"]
    # In the first minutes the ships that lie side by side all meet, which would flatter the share.
    rows = fed(lambda flow: flow.proximity("500m"), fixes).rows()
    meetings = rows[(rows["transition"] == "meet") & (rows["t"] > times.min() + pd.Timedelta(minutes=5))]
    far = 0
    for row in meetings.itertuples():
        seconds, *axes = tracks[row.other_id]
        far += metres((row.x, row.y), [np.interp(row.t.timestamp(), seconds, axis) for axis in axes]) > 600
    assert 20 * far < len(meetings) > 400


def test_two_tracks_meet_and_part():
    records = [east(0, 0), east(1, 500, "b"), east(2, 99, "b"), east(3, None), east(4, 10), east(5, -2)]
    rows = fed(lambda flow: flow.proximity("100m"), records).rows()
    assert columns(rows, *TOLD) == [(2, "b", "a", "meet", "moved"), (5, "a", "b", "part", "moved")]
    assert rows["apart_m"].tolist() == pytest.approx([99, 101])
    assert rows["meeting_seconds"].tolist() == [0, 3]
    assert rows["pair_id"].nunique() == rows["meeting_id"].nunique() == 1


@pytest.mark.parametrize(("margin", "meetings"), [(None, 5), ("10m", 1)])
def test_a_margin_ends_flapping_and_each_meeting_has_its_own_id(margin, meetings):
    records = [east(0, 0), *(east(1, place, "b") for place in [105, 95] * 5 + [111])]
    rows = fed(lambda flow: flow.proximity("100m", margin=margin), records).rows()
    assert rows["transition"].tolist() == ["meet", "part"] * meetings
    assert (rows["pair_id"].nunique(), rows["meeting_id"].nunique()) == (1, meetings)


def test_a_pair_is_near_until_one_falls_silent_and_an_outage_is_not_silence():
    run = fed(lambda flow: flow.proximity("100m"), [east(0, 0, "b"), east(60, 50)])
    run.outage("1h")
    assert columns(run.current(), *TOLD) == [(60, "a", "b", "meet", "stayed")]
    run.advance("1h")
    assert columns(run.rows(), *TOLD) == [(60, "a", "b", "meet", "first_seen"), (4200, "b", "a", "part", "stale")]
    assert run.current().empty


def test_a_backlog_does_not_meet_what_is_there_now():
    assert fed(lambda flow: flow.proximity("100m"), [east(7200, 0), east(0, 0, "b")]).rows().empty


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_it_equals_the_slow_version_at_the_poles_and_the_antimeridian_too(seed, monkeypatch):
    records, margin, max_age = wandering(seed, 400, tracks=8), [0, 25][seed % 2], [10, 40, 600][seed % 3]
    expected = slow_proximity(records, 60, margin, max_age)
    assert len(expected) > 40

    def build(flow):
        return flow.proximity(60, margin=margin or None, max_age=max_age)

    whole = fed(build, records)
    assert_gives(whole, expected)
    monkeypatch.setattr(step, "MOST_CONTACTS", 60)
    split = fed(build, records, 67)
    pd.testing.assert_frame_equal(split.rows(), whole.rows())
    pd.testing.assert_frame_equal(split.current(), whole.current())
    whole.advance("1h")
    assert set(whole.rows().groupby("meeting_id")["transition"].agg(" ".join)) == {"meet part"}


@pytest.mark.long
def test_the_real_week(real_data):
    expected = slow_proximity(week(real_data), 100, 20, 600, temperate=True)
    assert {row[4] for row in expected} == {"moved", "first_seen", "stale"}
    assert_gives(fed(lambda flow: flow.proximity(100, margin=20), week(real_data), 30_000), expected)


def test_moored_ships_cost_one_comparison_a_neighbour_and_a_bounded_number_at_once(monkeypatch):
    sizes, join = [], positions.MeetingSpans.of
    monkeypatch.setattr(
        positions.MeetingSpans,
        "of",
        lambda held, one, *rest: sizes.append(np.sum(one >= held.kept)) or join(held, one, *rest),
    )
    numbers = pd.RangeIndex(30_000)
    moored = pd.DataFrame({"id": numbers % 20, "t": START + pd.to_timedelta(numbers, "ms"), "x": 0.0, "y": 0.0, "n": 0})
    rows = fed(lambda flow: flow.proximity("100m"), moored, definition=FIX.with_fields({"id": "long"})).rows()
    assert columns(rows, "id", "other_id") == [(one, other) for one in range(20) for other in range(one)]
    assert max(sizes) <= 250_000 < sum(sizes) <= 19 * 30_000


def test_a_file_with_no_time(service):
    records = [east(0, 0), east(0, 5, "b"), east(0, 500)]
    rows = result(stored(service, records, FIX.copy(time=None)).proximity("100m"))
    assert columns(rows, "transition", "meeting_seconds") == [("meet", None), ("part", None)]


def test_an_edit_parts_those_that_are_near(service):
    stream, fixes = live(service)
    memory = fixes.proximity("100m", name="near").output(gs.outputs.Memory(last=10))
    service.start()
    stream.emit([east(0, 0), east(1, 5, "b")])
    until(lambda: len(memory.to_pandas()))
    fixes.proximity("1m", name="near").output(memory)
    service.start()
    until(lambda: len(memory.to_pandas()) == 2)
    assert columns(memory.to_pandas(), *TOLD[1:]) == [("b", "a", "meet", "first_seen"), ("a", "b", "part", "reset")]
