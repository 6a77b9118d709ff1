"""A history answers as pandas does, and other programs open it."""

import json
import random
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest
import shapely

import geostreamz as gs
from tests.runtime.restarts import contents
from tests.scenes import FIX, at, boxes, fix, real_week, result, stored

DAY = 86_400


def keep(records, path="past", definition=FIX, **options):
    service = gs.Service("keeping", **options)
    stored(service, records, definition).output(gs.outputs.History(path))
    service.run()
    return gs.History(path)


def slow_at(events, time, max_age=None):
    rows = events[events["t"] <= time].sort_values("t", kind="stable").groupby("id").tail(1)
    return sorted(rows["n"] if max_age is None else rows["n"][rows["t"] >= time - pd.Timedelta(max_age)])


def check_answers(past, events, draw, turns):
    first, length = events["t"].min(), events["t"].max() - events["t"].min()
    for _ in range(turns):
        start, end = sorted(
            draw.choice([first + length * draw.random(), draw.choice(events["t"].array)]).floor("s") for _ in "ab"
        )
        for max_age in (None, "1h"):
            assert sorted(past.at(end, max_age=max_age)["n"]) == slow_at(events, end, max_age)
        rows = events[(events["t"] >= start) & (events["t"] < end)].sort_values("t", kind="stable")
        assert past.between(start, end)["n"].tolist() == rows["n"].tolist()
        track = draw.choice(events["id"].array)
        assert past.between(start, end, track=track)["n"].tolist() == rows["n"][rows["id"] == track].tolist()
        west, south = events["x"].median() + 1e-7, events["y"].median() + 1e-7
        inside = rows["x"].between(west, west + 0.3) & rows["y"].between(south, south + 0.3)
        assert (
            past.between(start, end, within=(west, south, west + 0.3, south + 0.3))["n"].tolist()
            == rows["n"][inside].tolist()
        )


@pytest.mark.parametrize("seed", range(3))
def test_events_that_come_late_and_one_at_a_time_are_found_as_pandas_finds_them(service, folder, seed):
    draw = random.Random(seed)
    times = [draw.randrange(3 * DAY // 600) * 600 for _ in range(150)]
    events = [fix(t, draw.random(), draw.choice("abcde"), draw.random(), n) for n, t in enumerate(times)]
    service.input(gs.inputs.Push(), FIX, name="feed").output(gs.outputs.History("past"))
    service.start()
    for number, event in enumerate(events):
        service.push("feed", event)
        if number % 20 == 0:
            service.flush()
    service.flush()
    check_answers(gs.History("past"), pd.DataFrame(events), draw, 4)
    service.stop()
    check_answers(gs.History("past"), pd.DataFrame(events), draw, 4)
    assert len(list(Path("past").rglob("*.parquet"))) == 3  # the small parts are merged


def test_summaries_of_many_days_follow_late_events_and_retirement(service, folder):
    draw = random.Random(5)
    days = [*sorted(draw.uniform(0, 170) for _ in range(60)), *(draw.uniform(40, 170) for _ in range(6))]
    events = [
        fix(round(day * DAY), draw.random(), str(draw.randrange(25)), draw.random(), n) for n, day in enumerate(days)
    ]
    service.input(gs.inputs.Push(), FIX, name="feed").output(gs.outputs.History("past", keep_for="150d"))
    service.start()
    for start in range(0, len(events), 6):
        service.push("feed", events[start : start + 6])
        service.flush()
    service.stop()
    events = pd.DataFrame(events)
    kept = events[events["t"] >= (events["t"].max() - pd.Timedelta("150d")).floor("D")]
    assert len(kept) < len(events)
    assert list(Path("past").glob("_newest_64_*"))
    check_answers(gs.History("past"), kept, draw, 12)


def test_the_real_week_is_answered_as_pandas_answers(real_data, folder):
    events = real_week(real_data)
    check_answers(keep(events, batch_rows=5_000), events, random.Random(1), 15)


def test_duckdb_and_geopandas_open_it_as_it_is(folder):
    duckdb, geopandas = pytest.importorskip("duckdb"), pytest.importorskip("geopandas")
    keep([fix(0, 1.0, n=1), fix(DAY, 2.0, n=2)])
    assert duckdb.sql("select sum(n) from 'past/*/*.parquet'").fetchall() == [(3,)]
    frame = geopandas.read_parquet("past")
    assert (frame.geometry.x.tolist(), frame.crs.to_string()) == ([1.0, 2.0], "OGC:CRS84")


def test_sql_sees_small_and_full_parts_within_its_range(folder):
    pytest.importorskip("duckdb")
    events = pd.DataFrame({"id": "a", "t": [at(t * 2) for t in range(50_000)], "x": 0.0, "y": 0.0, "n": 1})
    past = keep(events, "odd [name]")
    assert past.sql("select count(*) as rows, max(t) as last from events").iloc[0].tolist() == [50_000, at(99_998)]
    assert past.copy(start=at(10), end=at(20)).sql("select sum(n) from events where id = ?", ["a"]).iloc[0, 0] == 5
    with pytest.raises(gs.Error, match=r"sql: .*nothing"):
        past.sql("select nothing from events")


def test_an_area_is_a_shape_or_fences(folder):
    past = keep([fix(0, 0.5, n=1), fix(1, 2.5, n=2), fix(2, 9.0, n=3)])
    assert past.between(within=boxes(A=0, B=2))["n"].tolist() == [1, 2]
    assert past.between(within=shapely.box(2, 0, 3, 1)).to_geopandas().geometry.x.tolist() == [2.5]


def test_it_is_an_input_for_any_range(service, folder):
    keep([fix(t * DAY / 2, n=t) for t in range(6)])
    flow = service.input(gs.History("past", start=at(DAY / 2), end=at(2 * DAY)))
    assert flow.definition.holds_same_as(FIX)
    assert result(flow)["n"].tolist() == [1, 2, 3]


def test_a_file_that_is_run_through_again_adds_only_its_new_rows(folder):
    keep([fix(0), fix(0), fix(1)])
    assert len(keep([fix(0), fix(0), fix(1), fix(2)]).between()) == 4


def test_a_definition_may_gain_fields_and_may_not_change_one(folder):
    keep([fix(0)])
    past = keep([fix(1) | {"cargo": "oil"}], definition=FIX.with_fields({"cargo": "string"}))
    assert past.between()["cargo"].fillna("").tolist() == ["", "oil"]
    keep([fix(DAY) | {"cargo": "gas", "flag": "DK"}], definition=FIX.with_fields({"cargo": "string", "flag": "string"}))
    assert pytest.importorskip("geopandas").read_parquet("past")["flag"].fillna("").tolist() == ["", "", "DK"]
    with pytest.raises(gs.Error, match="holds 'n' as long"):
        keep([fix(2)], definition=FIX.with_fields({"n": "string"}))


def test_old_days_are_retired(service, folder):
    stored(service, [fix(day * DAY, n=day) for day in range(6)]).output(gs.outputs.History("past", keep_for="2d"))
    service.run()
    assert gs.History("past").between()["n"].tolist() == [3, 4, 5]


def test_the_first_row_of_each_value_is_found_across_days(folder):
    past = keep([fix(0, id="a", n=1), fix(5, id="b", n=2), fix(DAY, id="a", n=3), fix(DAY + 1, id="c", n=4)])
    assert past.batch_of_firsts("id", 9)["n"].to_pylist() == [1, 2, 4]


@pytest.mark.parametrize("damage", ["cut", "flipped"])
def test_a_damaged_part_is_named_and_left_as_it_is(folder, damage):
    past = keep([fix(t, n=t) for t in range(1000)])
    (part,) = Path("past").rglob("*.parquet")
    whole, place = part.read_bytes(), pq.read_metadata(part).row_group(0).column(1).data_page_offset + 99
    part.write_bytes(whole[:-50] if damage == "cut" else whole[:place] + b"\x55\xaa" + whole[place + 2 :])
    before = part.read_bytes()
    with pytest.raises(gs.Error, match=r"000001\.parquet is damaged"):
        past.between()
    service = gs.Service("writing on")
    service.input(gs.inputs.Push(), FIX, name="feed").output(gs.outputs.History("past"))
    service.start()
    service.push("feed", fix(2000, n=-1))
    service.stop()
    assert part.read_bytes() == before
    assert "is damaged" in " ".join(service.notices())
    part.unlink()
    assert past.between()["n"].tolist() == [-1]


def test_a_history_from_a_newer_version_is_refused_and_left_as_it_is(folder):
    keep([fix(0)])
    header = Path("past/_history.json")
    header.write_text(json.dumps(json.loads(header.read_text()) | {"version": 2}))
    before = contents(Path("past"))
    for use in (lambda: gs.History("past").at(at(0)), lambda: keep([fix(1)])):
        with pytest.raises(gs.Error, match="newer geostreamz"):
            use()
    assert contents(Path("past")) == before


def test_a_folder_of_other_files_is_not_taken(folder):
    Path("notes.txt").write_text("mine")
    with pytest.raises(gs.Error, match="is not a history"):
        keep([fix(0)], ".")
