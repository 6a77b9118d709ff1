import geopandas
import pandas as pd
import pytest
import shapely

import geostreamz as gs
from tests.scenes import FIX, OUTSIDE, fix


@pytest.fixture
def nested():
    shapes = [shapely.box(0, 0, 3, 3), shapely.box(0, 0, 1, 1), shapely.box(0, 0, 2, 2)]
    table = {"name": ["large", "small", "medium"], "kind": ["a", "a", "b"], "rank": [1, None, 5]}
    return gs.Geofences(geopandas.GeoDataFrame(table, geometry=shapes, crs=4326), name="name", category="kind")


def tags(fences, **options):
    run = gs.testing.Harness(gs.testing.source(FIX).geotag(fences, into="zone", **options))
    run.feed([fix(0), fix(1, OUTSIDE), fix(2, None)])
    return run.rows()


def test_every_name_in_the_order_of_the_fences_or_an_empty_list(nested):
    assert tags(nested)["zone"].tolist() == [["large", "small", "medium"], [], []]


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"choose": "first"}, "large"),
        ({"choose": "smallest"}, "small"),
        ({"choose": "priority", "priority": "rank"}, "medium"),
    ],
)
def test_choosing_one(nested, options, name):
    assert tags(nested, **options)["zone"].tolist() == [name, pd.NA, pd.NA]


def test_categories_attributes_and_selection(nested):
    rows = tags(nested, select="b/*", with_category=True, attributes="rank")
    assert rows.loc[0, ["zone", "zone_rank"]].tolist() == [["b/medium"], [5]]


@pytest.mark.parametrize("choose", ["all", "first", "smallest"])
def test_fences_may_be_drawn_later(choose):
    fences = gs.Geofences()
    run = gs.testing.Harness(gs.testing.source(FIX).geotag(fences, choose=choose))
    run.feed(fix(0))
    fences.add_circle("new", 0.5, 0.5, 100)
    run.feed(fix(1))
    assert run.rows()["fences"].tolist() == ([[], ["new"]] if choose == "all" else [pd.NA, "new"])


def test_a_pattern_that_matches_nothing_is_a_warning(nested, service):
    service.input(gs.inputs.Frame(pd.DataFrame([fix(0)])), FIX).geotag(nested, select="c/*").output(gs.outputs.Memory())
    (warning,) = service.check()
    assert "select matches none of the fences, whose names are like 'a/large'" in warning


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"into": "n"}, "overwrite the events' own 'n'"),
        ({"choose": "priority"}, "go together"),
        ({"choose": "priority", "priority": "rnak"}, "Did you mean 'rank'"),
        ({"select": "(/("}, "select: "),
    ],
)
def test_mistakes(nested, options, message):
    with pytest.raises(gs.Error, match=message):
        gs.testing.source(FIX).geotag(nested, **options)
