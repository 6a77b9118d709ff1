from itertools import pairwise

import geopandas as gpd
import pandas as pd
import pytest

import geostreamz as gs
from tests.scenes import FIX, at, stored, until
from tests.steps.streets.grid_town import drive, lines, streets, town
from tests.steps.tracks.voyages import columns, fed

PLOUGHS = sorted(
    drive((50, 0), (400, 0), (400, 60)) + drive((390, 0), (200, 0), (200, 150), id="b", start=100),
    key=lambda one: one["t"],
)
DRIVEN = [("e0,0", 15, "a", 1), ("e1,0", 119, "b", 2), ("n1,0", 134, "b", 1)]


def covered(flow, **options):
    return flow.snap(town())["edges"].coverage(town(), **options)


def story(table):
    rows = columns(table[table["passes"] > 0], "edge_id", "last_driven", "last_track", "passes")
    return sorted((edge, round(time), *rest) for edge, time, *rest in rows)


def test_a_file_has_each_street_once(service, folder):
    coverage = covered(stored(service, PLOUGHS))
    coverage.output(gs.outputs.File("coverage.geojson"))
    coverage["changes"].output(gs.outputs.GeoPackage("coverage.gpkg", mode="latest"))
    service.run()
    for table in (coverage.current(), gpd.read_file("coverage.geojson"), gpd.read_file("coverage.gpkg")):
        assert sorted(table["edge_id"]) == sorted(streets()["id"])
        assert story(table) == DRIVEN
        assert table["last_driven"].isna().sum() == len(table) - 3


@pytest.mark.parametrize("size", [None, 1])
def test_the_table_comes_every_so_often_and_a_short_pass_can_count(size):
    run = fed(lambda flow: covered(flow, every="10min", min_share=0.25), PLOUGHS, size)
    run.advance(to=at(601))
    run.advance(to=at(1201))
    tables = dict(list(run.rows().groupby("as_of")))
    assert list(tables) == [at(600)]
    assert story(tables[at(600)]) == [*DRIVEN, ("n2,0", 41, "a", 1)]
    assert len(run.rows("changes")) == len(streets()) + 5


def test_it_outlasts_a_change_of_the_network(folder):
    streets().to_file("town.gpkg")
    run = fed(lambda flow: flow.snap("town.gpkg")["edges"].coverage("town.gpkg"), PLOUGHS)
    run.advance("10min")
    pd.concat([streets(6)[::-1]]).query("id != 'e0,0'").to_file("town.gpkg")
    run.restart()
    assert story(run.current()) == DRIVEN[1:]
    assert len(run.current()) == len(streets(6)) - 1


def test_it_says_what_it_should_read(service):
    with pytest.raises(gs.Error, match="read the port 'edges' of a snap step"):
        stored(service, PLOUGHS).coverage(town())
    stored(service, PLOUGHS).snap(town()).coverage(town()).output(gs.outputs.Memory())
    service.run()
    assert "each of its events counts as a pass" in " ".join(service.notices())


@pytest.mark.parametrize("size", [None, 1, 7])
@pytest.mark.parametrize("way", [1, -1])
@pytest.mark.parametrize(("condition", "passes"), [("n < 29", 1), ("n > 28", 0), ("n < 12", 0), ("n > 11", 1)])
def test_a_street_is_treated_if_the_blade_was_down_for_most_of_it(condition, passes, way, size):
    road = gs.Network(lines(*(((a, 0), (b, 0)) for a, b in pairwise([0, 300, 1300, 1600])), id=[1, 2, 3]))
    fixes = drive(*[(0, 0), (1600, 0)][::way], every=4)  # the long street is from n = 7.5 to 32.5
    run = fed(lambda flow: flow.snap(road)["edges"].filter(condition).coverage(road), fixes, size)
    run.restart()
    run.advance("10min")
    assert run.current()["passes"][1] == passes


def test_streets_with_no_ids_keep_their_passes_when_others_are_removed(folder):
    unnamed = streets().rename(columns={"id": "label"})
    pd.concat([unnamed, unnamed[-1:]]).to_file("town.shp")
    run = fed(lambda flow: flow.snap("town.shp")["edges"].coverage("town.shp"), PLOUGHS)
    run.advance("10min")
    assert run.current()["edge_id"].is_unique
    unnamed[1:].to_file("town.shp")
    run.restart()
    assert story(run.current().assign(edge_id=lambda table: table["label"])) == DRIVEN[1:]


def test_a_reset_clears_the_file(service, folder):
    coverage = covered(service.input(gs.inputs.Push(), FIX, name="feed"))
    coverage["changes"].output(gs.outputs.GeoPackage("coverage.gpkg", mode="latest"))
    service.start()
    service.push("feed", PLOUGHS)
    service.flush()
    assert story(gpd.read_file("coverage.gpkg"))
    service.reset()
    until(lambda: not story(gpd.read_file("coverage.gpkg")))
    assert len(gpd.read_file("coverage.gpkg")) == len(streets())
