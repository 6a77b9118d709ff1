from datetime import timedelta

import numpy as np
import pyarrow as pa
import pytest

import geostreamz as gs
from geostreamz.events.batch import RECEIVED, REMOVAL
from geostreamz.server.state.newest_rows import NewestRows
from geostreamz_widgets.map import mercator
from geostreamz_widgets.map.colors import Colors
from geostreamz_widgets.map.data import positions
from geostreamz_widgets.map.data.positions import PositionStore

FIELDS = {"id": "string", "x": "double", "y": "double"}
TRACKED = gs.Definition(fields=FIELDS, track_id="id", geometry={"x": "x", "y": "y"})


def batch(rows, definition=TRACKED):
    """Each row is an id, an x, a time and a clock, the last two in seconds."""
    ids, xs, times, clocks = zip(*rows, strict=True)
    data = pa.RecordBatch.from_pydict({"id": ids, "x": xs, "y": [0.0] * len(rows)}, definition.arrow_schema)
    return gs.Batch(definition, data, np.array([times, clocks, clocks, clocks, clocks]) * 10**6, clocks[-1] * 10**6)


def shown(store):
    points = store.read()
    assert np.allclose(points.places[:, 0] * 360 - 180, points.events["x"])
    return sorted(zip(points.events["id"].to_pylist(), points.events["x"].to_pylist(), strict=True))


@pytest.mark.parametrize("seed", range(8))
def test_the_newest_position_of_each_track_equals_a_slow_version(seed, monkeypatch):
    monkeypatch.setattr(positions, "MOST_WAITING_ROWS", 400)
    monkeypatch.setattr(positions, "SMALL_BATCH", seed % 2 * 100)
    random = np.random.default_rng(seed)
    rows = [
        (
            None if random.random() < 0.05 else str(random.integers(20)),
            None if random.random() < 0.2 else random.uniform(-180, 180),
            clock - int(random.integers(40)),
            clock,
        )
        for clock in range(400)
    ]
    newest = {}
    for track, x, time, _ in rows:
        if track and x is not None and time >= newest.get(track, (0, time))[1]:
            newest[track] = x, time
    store, start = PositionStore(timedelta(days=1), 10), 0
    while part := rows[start : (start := start + int(random.integers(1, 40)))]:
        store.add(batch(part))
        assert store.waiting_rows <= 400
        if random.random() < 0.2:
            store.read()
    assert shown(store) == sorted((track, x) for track, (x, _) in newest.items())


def test_silent_tracks_are_forgotten_and_their_ids_used_again():
    store = PositionStore(timedelta(seconds=10), 10)
    for second in range(100):
        store.add(batch([(f"t{second}", 1.0, second, second)]))
        store.read()
    assert [track for track, _ in shown(store)] == [f"t{second}" for second in range(89, 100)]
    assert store.read().ids.max() <= 11
    store.add(gs.Batch.empty(TRACKED, 200 * 10**6))
    assert shown(store) == []


def test_events_with_no_track_id_show_as_the_last_few():
    store, untracked = PositionStore(timedelta(days=1), 3), TRACKED.copy(track_id=None)
    for start in (0, 2, 4):
        store.add(batch([("a", float(n), n, n) for n in (start, start + 1)], untracked))
        store.read()
    assert shown(store) == [("a", 3.0), ("a", 4.0), ("a", 5.0)]


def test_an_input_swapped_for_an_earlier_one_is_not_taken_for_late():
    store = PositionStore(timedelta(days=1), 3)
    store.add(batch([("a", 1.0, 50, 50), ("b", 1.0, 50, 50)]))
    store.add(batch([("a", 2.0, 0, 0)]))
    assert shown(store) == [("a", 2.0)]


def test_any_crs_lands_in_the_same_place():
    places = mercator.project(np.array([500_000.0]), np.array([0.0]), "EPSG:32631")
    assert np.allclose(places, [[183 / 360, 0.5]])


def test_an_extent_crosses_the_antimeridian_when_that_is_narrower():
    assert mercator.extent(np.array([[0.99, 0.2], [0.01, 0.3]])) == [0.99, 0.2, 1.01, 0.3]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("trail", [4, timedelta(seconds=30)])
def test_trails_equal_a_slow_version(seed, trail, monkeypatch):
    monkeypatch.setattr(positions, "SMALL_BATCH", 0)  # so that batches are not joined first
    random = np.random.default_rng(seed)
    rows = [(str(random.integers(6)), random.uniform(-9, 9), n - int(random.integers(9)), n) for n in range(200)]
    store, start = PositionStore(timedelta(days=1), 10, trail), 0
    while part := rows[start : (start := start + int(random.integers(1, 20)))]:
        store.add(batch(part))
        if random.random() < 0.3:
            store.read()
    points = store.read()
    assert len(points.ids) == 6
    for track, number, x in zip(points.events["id"].to_pylist(), points.ids, points.events["x"], strict=True):
        own = sorted((row for row in rows if row[0] == track), key=lambda row: row[2])
        own = own[-4:] if trail == 4 else [row for row in own if row[2] >= own[-1][2] - 30]
        drawn = points.trails.places[points.trails.ids == number, 0] * 360 - 180
        assert drawn == pytest.approx([row[1] for row in own])
        assert x.as_py() == own[-1][1]


def test_a_forgotten_tracks_trail_is_not_given_to_the_next():
    store = PositionStore(timedelta(seconds=10), 10, 5)
    for rows in ([("a", 1.0, 0, 0)], [("b", 2.0, 50, 50)], [("c", 3.0, 51, 51)]):
        store.add(batch(rows))
        store.read()
    assert sorted(store.read().trails.places[:, 0] * 360 - 180) == pytest.approx([2, 3])


def classes(colors, names):
    codes, legend = colors.of([batch([(name, 0.0, 0, 0) for name in names])])
    return dict(zip(names, codes.tolist(), strict=True)), legend


@pytest.mark.parametrize("count", [3, 10, 25])
def test_class_colours_do_not_depend_on_which_came_first(count):
    names, results = [f"class {n}" for n in range(count)], []
    for order in (names, names[::-1]):
        colors = Colors("id", {})
        for name in order:
            classes(colors, [name])
        results.append(classes(colors, order)[0])
    assert results[0] == results[1]
    assert count > 10 or len(set(results[0].values())) == count


def test_the_legend_names_each_colour_and_says_when_they_repeat():
    given, legend = classes(Colors("id", {}), ["tug", "ferry", None])
    assert legend == [(given["ferry"], "ferry"), (given["tug"], "tug"), (11, "no value")]
    assert classes(Colors("id", {}), list("abcdefghijkl"))[1][-1] == (None, "12 values; colours repeat")
    assert classes(Colors("id", {"tug": "red"}), ["ferry", "tug"])[1] == [(17, "tug"), (10, "all others")]


def test_numbers_get_a_ramp_with_round_steps():
    colors, legend = Colors("x", {}).of([batch([("a", x, 0, 0) for x in [0.3, 10.0, 43.0, None]])])
    assert colors.tolist() == [12, 13, 16, 11]
    assert [name for _, name in legend] == ["0 to 10", "10 to 20", "20 to 30", "30 to 40", "40 to 50", "no value"]


def removal(track, time, clock):
    row = batch([(track, None, time, clock)])
    row.stamps[RECEIVED] += REMOVAL
    return row


@pytest.mark.parametrize("reads", [False, True])
@pytest.mark.parametrize("by_server", [False, True])
def test_a_time_that_is_ahead_and_a_removal(reads, by_server, monkeypatch):
    monkeypatch.setattr(positions, "SMALL_BATCH", 0)
    store, server, cursor = PositionStore(timedelta(days=1), 10, trail=5), NewestRows(10, by_track=True), ""

    def after(*batches):
        nonlocal cursor
        for part in batches:
            (server if by_server else store).add(part)
            if reads or part is batches[-1]:
                rows, cursor, _ = server.after(cursor)
                if by_server:
                    store.add(rows)
                store.read()
        return shown(store)

    assert after(batch([("a", 1.0, 40, 100), ("b", 1.0, 100, 100)]), batch([("a", 2.0, 640, 101)]))[0] == ("a", 2)
    assert after(batch([("a", 3.0, 641, 102)]), batch([("a", 4.0, 43, 103), ("a", 5.0, 42, 104)]))[0] == ("a", 4)
    assert after(removal("b", 99, 105), removal("a", 43, 105)) == [("b", 1)]
    assert set(store.read().trails.ids) == set(store.read().ids)
    assert not by_server or server.after().rows["id"].to_pylist() == ["b"]
    assert after(removal("b", 100, 106), batch([("b", 6.0, 100, 107)])) == [("b", 6)]
