import pandas as pd
import pytest
import shapely

from geostreamz import sample
from geostreamz.geo.fences.geofences import Geofences


@pytest.fixture(scope="module")
def reports():
    return pd.read_csv(sample.AIS).sort_values("BaseDateTime", ignore_index=True)


def test_the_hour_is_whole(reports):
    assert (len(reports), reports.MMSI.nunique()) == (8689, 295)


def test_every_vessel_type_is_described(reports):
    types = pd.read_csv(sample.VESSEL_TYPES, index_col="VesselType")
    assert types.index.tolist() == list(range(100))
    assert types.notna().all(axis=None)
    assert set(reports.VesselType.dropna()) <= set(types.index)
    assert types.vessel_class[[31, 60, 70, 80]].tolist() == ["Tug", "Passenger", "Cargo", "Tanker"]


def test_ships_cross_every_zone_early_and_often(reports):
    zones = Geofences.read(sample.ZONES, category="category")
    assert (len(zones), zones.notices) == (8, [])
    for zone in zones:
        inside = pd.Series(shapely.intersects_xy(zone.shape, reports.LON, reports.LAT), dtype=int)
        crossings = reports.BaseDateTime[inside.groupby(reports.MMSI).diff().abs() == 1]
        assert len(crossings) >= 8, zone.name
        assert crossings.min() < "2020-06-30T00:15", zone.name
        assert "Not for navigation" in zone.attributes["note"]


def test_the_shoreline_is_small_and_the_zones_lie_off_it():
    shoreline = Geofences.read(sample.SHORELINE)
    assert (len(shoreline), shoreline.notices) == (5, [])
    assert sample.SHORELINE.stat().st_size < 120_000
    land = shapely.union_all(shoreline.current().shapes)
    for zone in Geofences.read(sample.ZONES):
        assert (zone.shape & land).area < 0.05 * zone.shape.area, zone.name
