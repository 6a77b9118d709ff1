import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import shapely

from geostreamz import Definition, Error, Field
from geostreamz.formats.decode.records import parse_records
from geostreamz.formats.frames import check_frame, convert_column, parse_frame, settle_frame
from geostreamz.formats.to_frames import to_pandas

SIMPLE = Definition(fields={"id": "string", "n": "double"})


def test_a_mixed_column_costs_only_its_bad_row():
    frame = pd.DataFrame({"N": [1, "2.5", "fast", pd.NA]}, index=pd.Index([7, "007", 8, 9.0], name="id"))
    parsed = parse_frame(frame, SIMPLE, first=5)
    assert parsed.data.to_pydict() == {"id": ["7", "007", "9"], "n": [1, 2.5, None]}
    assert [(reject.position, json.loads(reject.record)) for reject in parsed.refused] == [(7, {"id": 8, "N": "fast"})]


def test_a_refused_arrow_row_is_kept():
    [refused] = parse_frame(pa.table({"id": [1, 2], "n": ["1", "x"]}), SIMPLE).refused
    assert refused.record == '{"id":2,"n":"x"}'


@pytest.mark.parametrize("make", [pd.DataFrame, pa.table, pa.record_batch])
def test_a_missing_column_is_an_error(make):
    with pytest.raises(Error, match="no column 'id'. Did you mean 'ids'"):
        check_frame(make({"ids": [1], "n": [1]}), SIMPLE)


@pytest.mark.parametrize(
    "values",
    [[1, None], np.array([1, np.nan]), pd.Series([1, None], dtype="Int8"), pd.Series(["1", None], dtype="category")],
)
def test_convert_column(values):
    assert convert_column(values, Field("long"))[0].to_pylist() == [1, None]


def test_users_get_nullable_dtypes_and_can_hand_them_back():
    fields = {"id": "long", "n": "double", "s": "string", "ok": "boolean", "when": "date", "at": "geometry"}
    definition = Definition(
        fields=fields | {"tags": Field("long", many=True), "g": Field("group", fields={"a": "long"})}
    )
    record = {"id": 2**60 + 1, "at": shapely.Point(1, 2), "tags": [2**60 + 1, None], "g": {"a": 1}, "when": 0}
    data = parse_records([record, {}], definition).data
    frame = to_pandas(pa.Table.from_batches([data]), definition)
    assert list(map(str, frame.dtypes))[:5] == ["Int64", "Float64", "string", "boolean", "datetime64[us, UTC]"]
    assert [frame[name][0] for name in ("id", "at", "tags", "g")] == list(record.values())[:4]
    assert parse_frame(frame, definition).data.equals(data)


def test_dates_as_text_are_settled_for_the_whole_frame():
    frame = pd.DataFrame({"when": ["03/04/2025", "15/04/2025"]})
    definition = settle_frame(frame, Definition(fields={"when": "date"}))
    assert parse_frame(frame[:1], definition).data["when"][0].as_py().month == 4


def test_a_geodataframe_brings_its_geometry_and_crs():
    geopandas = pytest.importorskip("geopandas")
    frame = geopandas.GeoDataFrame({"n": [1]}, geometry=[shapely.Point(987654, 201234)], crs=2263)
    definition = Definition.infer(frame)
    assert (definition.geometry, definition["geometry"]) == ("geometry", Field("geometry", shape="point", crs=2263))
    assert parse_frame(frame, definition).data["geometry"].to_pylist() == [{"x": 987654, "y": 201234}]
    with pytest.raises(Error, match="is in the CRS EPSG:4326, but the definition says EPSG:2263"):
        parse_frame(frame.to_crs(4326), definition)


@pytest.mark.parametrize(
    ("x", "y", "crs", "message"),
    [
        ([987654, 987000], [201234, 201000], 4326, "not degrees"),
        ([-74.0716, -74.02], [40.6441, 40.54], 2263, "look like degrees"),
        ([-74.0716], [40.6441], 32618, "look like degrees"),
        ([987654, -74.0716], [201234, 40.6441], 4326, None),
        ([0.5], [101.4], 4326, None),
        ([0, 100], [0, 50], 32618, None),
    ],
)
def test_a_crs_is_an_error_only_if_no_position_fits(x, y, crs, message):
    definition = Definition(fields={"x": "double", "y": "double"}, geometry={"x": "x", "y": "y", "crs": crs})
    frame = pd.DataFrame({"x": x, "y": y})
    if message is None:
        assert check_frame(frame, definition) is None
    else:
        with pytest.raises(Error, match=message):
            check_frame(frame, definition)
