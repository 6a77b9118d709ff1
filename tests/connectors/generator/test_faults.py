import json

import numpy as np
import pyproj
import pytest

import geostreamz as gs
from tests.connectors.generator.made import rows
from tests.scenes import counts, result

EVENTS = 20_000
FLEET = {"movers": {"count": 10, "every": "10s", "area": [4, 60, 5, 61]}, "fields": {"n": "event_number()"}}


@pytest.fixture(scope="module")
def clean():
    return rows(EVENTS, **FLEET)


def are_among(made, clean):
    return made.reset_index(drop=True).equals(clean.iloc[made.n - 1].reset_index(drop=True))


def test_jitter_is_in_metres_east_and_north(clean):
    made = rows(EVENTS, **FLEET, faults={"jitter": 25})
    bearings, _, metres = pyproj.Geod(ellps="WGS84").inv(*(f[a].to_numpy(float) for f in (clean, made) for a in "xy"))
    for errors in (metres * np.sin(np.radians(bearings)), metres * np.cos(np.radians(bearings))):
        assert (errors.mean(), errors.std()) == pytest.approx((0, 25), abs=0.6)
    assert made.drop(columns=["x", "y"]).equals(clean.drop(columns=["x", "y"]))


def test_a_duplicate_follows_its_original(clean):
    made = rows(EVENTS, **FLEET, faults={"duplicates": 0.1})
    assert made.drop_duplicates(ignore_index=True).equals(clean)
    assert made.n.is_monotonic_increasing
    assert len(made) / EVENTS == pytest.approx(1.1, abs=0.01)


def test_late_records_all_come_and_by_that_much(clean):
    made = rows(EVENTS, **FLEET, faults={"late": 0.05, "late_by": "2min"})
    assert made.sort_values("n", ignore_index=True).equals(clean)
    behind = (made.time.cummax() - made.time).dt.total_seconds()[:-20]
    assert (behind > 0).mean() == pytest.approx(0.05, abs=0.005)
    assert behind[behind > 0].between(115, 120).all()


def test_malformed_records_are_counted_as_rejects_and_are_not_json(service, clean):
    generator = gs.inputs.Generator(events=EVENTS, seed=1, **FLEET, faults={"malformed": 0.02})
    made = result(service.input(generator, name="fleet"))
    assert are_among(made, clean)
    assert len(made) / EVENTS == pytest.approx(0.98, abs=0.004)
    assert counts(service, "fleet") == [EVENTS, len(made), 0, 0, EVENTS - len(made), len(made)]
    with pytest.raises(json.JSONDecodeError):
        json.loads(service.rejects().record.iloc[0])


def test_dropouts_silence_each_track_for_whole_spells_of_its_own(clean):
    made = rows(EVENTS, **FLEET, faults={"dropouts": 0.2, "dropout_lasts": "1min"})
    assert are_among(made, clean)
    assert len(made) / EVENTS == pytest.approx(0.8, abs=0.03)
    silences = made.groupby("id").time.diff().dt.total_seconds().dropna() - 10
    assert set(silences % 60) == {0}
    assert made.time.diff().dt.total_seconds().max() < 30


@pytest.mark.parametrize(
    ("faults", "message"),
    [({"jitter": 1}, "moves longitudes"), ({"late": 5}, "late: it should be"), ({"late": 1, "late_by": "99d"}, "hold")],
)
def test_mistakes_are_named(faults, message):
    with pytest.raises(gs.Error, match=message):
        rows(fields={"n": 1}, faults=faults)
