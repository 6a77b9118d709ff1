import gzip
from pathlib import Path

import geopandas
import pandas as pd
import pytest
import shapely

import geostreamz as gs
from tests.scenes import FIX, boxes, counts, fix, result, stored, story

CLEAN = "id,t,x,y,n\n007,2024-01-15T00:00:00,0.5,0.5,1\n007,2024-01-15T13:00:10,9.25,0.5,2\n"


def transitions(service, path, definition):
    return result(service.input(gs.inputs.File(path), definition).geofence(boxes(H=0)))


@pytest.mark.slow
@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";").replace(".", ","),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Positions, January\n\n" + CLEAN,
        CLEAN.replace("1\n007", "1\n\n,,,,\n007") + "\n\n",
        CLEAN.replace("id,t,x,y,n", "ID,T,X,Y,n"),
        CLEAN.replace("2024-01-15T", "15/01/2024 "),
        CLEAN.replace("2024-01-15T00:00:00", "1/15/2024 12:00:00 AM").replace(
            "2024-01-15T13:00:10", "1/15/2024 1:00:10 PM"
        ),
        CLEAN.replace("2024-01-15T", "15 Jan 2024 "),
        CLEAN.replace("2024-01-15T00:00:00", "1705276800").replace("2024-01-15T13:00:10", "1705323610000"),
    ],
)
def test_csv_as_people_save_it_gives_the_transitions_of_a_clean_file(service, folder, text, declared):
    found = []
    for name, content in {"clean.csv": CLEAN, "saved.csv": text}.items():
        Path(name).write_bytes(content.encode())
        definition = FIX if declared else gs.Definition.infer(name, track_id="id", time="t", x="x", y="y")
        found.append(transitions(service, name, definition))
    assert len(found[0]) == 2
    pd.testing.assert_frame_equal(*found)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "there is no file"),
        ("", "empty"),
        (CLEAN.replace("2024-01-15T", "03/04/2024 "), "format"),
        (CLEAN.replace("id,", "ident,"), "'id'"),
        (CLEAN.replace("0.5", "583000.5").replace("9.25", "584000"), "(?i)crs"),
    ],
)
def test_what_cannot_be_read_gives_one_message_before_any_event_flows(service, folder, text, message):
    if text is not None:
        Path("fixes.csv").write_text(text)
    with pytest.raises(gs.Error, match=f"{message}"):
        service.input(gs.inputs.File("fixes.csv"), FIX)


def test_one_bad_value_costs_its_record_alone(service, folder):
    Path("fixes.csv").write_text(CLEAN + "007,2024-01-15T14:00:00,fast,0.5,3\n007,2024-01-15T15:00:00,0.5,0.5,4\n")
    assert transitions(service, "fixes.csv", FIX)["n"].tolist() == [1, 2, 4]
    assert counts(service, "fixes") == [4, 3, 0, 0, 1, 3]
    (reject,) = service.rejects().itertuples()
    assert (reject.record, reject.position) == ("007,2024-01-15T14:00:00,fast,0.5,3", 3)


@pytest.mark.slow
def test_a_file_that_is_cut_off_fails_the_run_and_leaves_its_output_partial(service, folder):
    rows = "".join(f"{number},{number * 7919 % 100_003}\n" for number in range(900_000))
    Path("cut.csv.gz").write_bytes(gzip.compress(f"n,m\n{rows}".encode(), 1)[:-1000])
    service.input(gs.inputs.File("cut.csv.gz")).output(gs.outputs.File("out.csv"))
    with pytest.raises(gs.Error, match="input cut: "):
        service.run()
    assert not Path("out.csv").exists()


def test_a_geodataframe_brings_its_geometry_and_crs(service):
    frame = geopandas.GeoDataFrame([fix(0), fix(1)], geometry=shapely.points([0.5, 9], 0.5), crs=4326).to_crs(3857)
    definition = gs.Definition.infer(frame, track_id="id", time="t")
    rows = result(service.input(gs.inputs.Frame(frame), definition).geofence(boxes(H=0)))
    assert [item[2] for item in story(rows)] == ["enter", "exit"]


def test_a_frame_is_taken_as_it_was_given(service):
    frame = pd.DataFrame([fix(0, n=1)])
    fixes = service.input(gs.inputs.Frame(frame), FIX)
    frame.loc[0, "n"] = 2
    assert result(fixes)["n"].tolist() == [1]


def test_an_empty_frame_finishes(service):
    assert result(stored(service, pd.DataFrame([fix(0)]).head(0), loop=False)).empty
    assert service.status == "finished"


def test_real_buses_ordered_by_vehicle_replay_by_time(service, real_data):
    path = real_data / "tracks" / "liverpool_bus_route14.csv"
    rows = result(service.input(gs.inputs.File(path), gs.Definition.infer(path, time="timestamp")))
    assert rows["id"].tolist() == pd.read_csv(path).sort_values("timestamp", kind="stable")["id"].tolist()


def test_degrees_declared_as_web_mercator_are_refused(service):
    with pytest.raises(gs.Error, match="look like degrees"):
        stored(service, [fix(0, -74.071, y=40.644)], FIX.copy(geometry={"x": "x", "y": "y", "crs": 3857}))


def test_a_frame_of_text_settles_its_spelling_once(service):
    rows = result(stored(service, [{**fix(0), "t": day} for day in ("03/04/2025", "15/04/2025")]))
    assert rows["t"].dt.month.tolist() == [4, 4]


@pytest.mark.parametrize("source", ["csv", "jsonl", "parquet", "frame", "records"])
def test_a_field_can_read_a_column_of_another_name(service, folder, source):
    frame = pd.DataFrame({"MMSI": "a", "When": ["15/04/2025", "03/04/2025"], "y": [1.5, 2.5], "x": [3.0, 4.0]})
    columns = {"id": ("string", "MMSI"), "t": ("date", "When"), "x": ("double", "y"), "y": ("double", "x")}
    definition = FIX.copy(fields={name: gs.Field(kind, column=column) for name, (kind, column) in columns.items()})
    if source == "records":
        records = frame.assign(When=["2025-04-15", "2025-04-03"]).to_dict("records")[::-1]
        rows = gs.testing.source(definition).preview(sample=records)
    elif source == "frame":
        rows = result(stored(service, frame, definition))
    else:
        frame.to_csv("a.csv", index=False)
        frame.to_json("a.jsonl", orient="records", lines=True)
        frame.to_parquet("a.parquet")
        rows = result(service.input(gs.inputs.File(f"a.{source}"), definition))
    assert rows.assign(t=rows["t"].dt.day).to_dict("list") == {
        "id": ["a"] * 2,
        "t": [3, 15],
        "x": [2.5, 1.5],
        "y": [4, 3],
    }
