import pytest
import shapely

import geostreamz as gs
from geostreamz.service.catalog import from_form, to_form
from geostreamz.steps.tracks.clean_tracks import CleanTracks, metres_a_second
from tests.scenes import FIX, fix
from tests.steps.tracks.voyages import columns, east, fed, metres, one_by_one, tally, wandering, week

P, FAR = 1, 500_000


def slow_cleaning(records, speed, tolerance=50, settle_after=3):
    def agree(one, other):
        return metres(one[1:], other[1:]) <= max(speed * (other[0] - one[0]), tolerance)

    passed, last, streaks, kept, aside = {}, {}, {}, [], []
    for n, track, t, _, x, y in one_by_one(records):
        if x is None:
            kept.append((n,))
            continue
        here = (t, x, y)
        goes_on = track in last and agree(last[track], here)
        streaks[track] = streaks[track] + (t > last[track][0]) if goes_on else 1
        last[track], good = here, passed.get(track)
        if (x, y) == (0, 0) and not (good and metres(good[1:], (x, y)) <= 10_000):
            aside.append((n, "no_fix"))
        elif good is None or (t > good[0] and (agree(good, here) or streaks[track] >= settle_after)):
            passed[track] = here
            kept.append((n,))
        else:
            aside.append((n, "duplicate" if agree(good, here) else "jump"))
    return kept, aside


def verdicts(run, field="n"):
    return columns(run.rows(), field), columns(run.rows("set_aside"), field, "reason")


def cleaned(*fixes):
    kept, aside = verdicts(fed(gs.Flow.clean_tracks, [east(t, place) for place, t in fixes]), "t")
    return [t for (t,) in kept], aside


def test_a_jump_is_set_aside_and_counted():
    run = fed(gs.Flow.clean_tracks, [east(0, P), east(60, FAR), east(120, P)])
    assert verdicts(run, "t") == ([(0,), (120,)], [(60, "jump")])
    assert tally(run)[:4] == [3, 1, 0, 0]


def test_a_track_that_begins_with_a_wrong_position_settles():
    assert cleaned((FAR, 0), (P, 60), (P, 120), (P, 180), (P, 240)) == ([0, 180, 240], [(60, "jump"), (120, "jump")])


def test_a_wrong_position_heard_three_times_is_still_wrong():
    assert cleaned((P, 0), (FAR, 60), (FAR, 60), (FAR, 60), (P, 120)) == ([0, 120], [(60, "jump")] * 3)


@pytest.mark.parametrize("lost", [4, 40, 4000])
@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:32632"])
def test_a_receiver_that_has_lost_its_fix_never_settles_on_0_0(lost, crs):
    home = (10.505, 50.505) if crs == "EPSG:4326" else (606_700, 5_595_900)
    places = [(0, 0), home, *[(0, 0)] * lost, *[home] * 4]
    records = [fix(60 * n, x, y=y, n=n) for n, (x, y) in enumerate(places)]
    definition = FIX.copy(geometry={"x": "x", "y": "y", "crs": crs})
    depot = gs.Geofences({"depot": shapely.box(10.5, 50.5, 10.51, 50.51)})
    visits = fed(lambda flow: flow.clean_tracks().geofence(depot), records, definition=definition).rows()
    assert columns(visits, "n", "transition") == [(1, "enter")]
    aside = fed(gs.Flow.clean_tracks, records, definition=definition).rows("set_aside")
    assert aside["reason"].tolist() == ["no_fix"] * (lost + 1)


def test_a_ship_may_sail_through_0_0():
    assert cleaned((-600, 0), (0, 60), (600, 120)) == ([0, 60, 120], [])


def test_of_two_ships_with_one_id_the_first_stays():
    assert cleaned(*[(P + FAR * (t % 2), t) for t in range(100)])[0] == list(range(0, 100, 2))


def test_duplicates_noise_and_rows_with_no_position():
    assert cleaned((P, 0), (P, 0), (40, 0.1), (None, 0.1), (FAR, 0.1)) == (
        [0, 0.1, 0.1],
        [(0, "duplicate"), (0.1, "jump")],
    )


@pytest.mark.parametrize("seed", range(5))
def test_it_equals_the_slow_version(seed):
    records, settle_after = wandering(seed, tracks=3), [2, 3, 40][seed % 3]
    expected = slow_cleaning(records, 4, 10, settle_after)
    assert {reason for _, reason in expected[1]} >= {"jump", "duplicate"}
    for size in (None, 41):
        run = fed(
            lambda flow: flow.clean_tracks(max_speed="4m/s", tolerance=10, settle_after=settle_after), records, size
        )
        assert verdicts(run) == expected


def test_the_real_week(real_data):
    expected = slow_cleaning(week(real_data), 25 * 1852 / 3600)
    assert len(expected[1]) > 100
    assert verdicts(fed(lambda flow: flow.clean_tracks(max_speed="25kn"), week(real_data), 30_000)) == expected


@pytest.mark.parametrize(
    ("written", "speed"), [("50kn", 25.7222), ("120 km/h", 33.3333), ("30m/s", 30), ("1mph", 0.447)]
)
def test_a_speed_keeps_its_unit_through_a_form(written, speed):
    form = to_form(CleanTracks(max_speed=written))
    assert form["max_speed"] == written.replace(" ", "")
    assert metres_a_second(from_form(CleanTracks, form).max_speed) == pytest.approx(speed, abs=1e-4)


@pytest.mark.parametrize("written", [50, "50", "0kn", "-5kn", "fast", "50km", True])
def test_what_is_not_a_speed(written):
    with pytest.raises(gs.Error, match="max_speed: .* is not a speed.*50kn"):
        gs.testing.source(FIX).clean_tracks(max_speed=written)
