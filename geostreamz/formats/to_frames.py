"""Typed rows to DataFrames, GeoDataFrames and Arrow tables."""

from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from geostreamz.events.batch import geometry_column
from geostreamz.events.columns import plain
from geostreamz.events.convert.geometries import as_shapes, points_as_wkb
from geostreamz.events.definition import Coordinates, Definition
from geostreamz.events.field import DATE
from geostreamz.events.geoarrow import wkb_field
from geostreamz.extras import needed
from geostreamz.formats.decode.records import as_objects
from geostreamz.messages import Error

Rows: TypeAlias = pa.RecordBatch | pa.Table
_NULLABLE = {
    DATE: pd.DatetimeTZDtype("us", "UTC"),
    pa.string(): pd.StringDtype(),
    pa.bool_(): pd.BooleanDtype(),
    pa.int16(): pd.Int64Dtype(),
    pa.int32(): pd.Int64Dtype(),
    pa.int64(): pd.Int64Dtype(),
    pa.float32(): pd.Float64Dtype(),
    pa.float64(): pd.Float64Dtype(),
}


def to_pandas(data: Rows, definition: Definition) -> pd.DataFrame:
    """Return rows as a DataFrame with nullable dtypes, and Python objects for lists, groups and geometry."""
    columns = {}
    for name, field in definition.fields.items():
        values = data.column(name)
        if field.many or field.type in ("group", "geometry"):
            objects = np.fromiter(as_objects(values, field), object, len(values))
            columns[name] = pd.Series(objects, dtype=object)
        else:  # Arrow's own to_pandas costs several times as much for a small batch
            array = _NULLABLE[values.type].__from_arrow__(values)
            columns[name] = array.copy() if values.type == DATE else array
    return pd.DataFrame(columns, copy=False)


def to_geopandas(data: Rows, definition: Definition) -> Any:
    """Return rows as a GeoDataFrame, with the CRS of each geometry. Fields of x and y give one more column."""
    geopandas, shaped = needed("geopandas", "geopandas"), _geometry_fields(definition)
    if (active := definition.geometry or next(iter(shaped), None)) is None:
        raise Error("these events have no geometry. Give their definition x and y, or use to_pandas().")
    frame = to_pandas(data, definition)
    for name, crs in shaped.items():
        frame[name] = geopandas.GeoSeries(frame[name], crs=crs)
    if isinstance(active, Coordinates):
        axes = pa.record_batch({name: plain(data.column(name)) for name in definition.geometry_fields})
        points = geopandas.GeoSeries(as_shapes(geometry_column(axes, definition)), crs=active.crs)
        frame[active := free_geometry_name(definition)] = points
    return geopandas.GeoDataFrame(frame, geometry=active)


def to_arrow(data: Rows, definition: Definition) -> pa.Table:
    """Return rows as an Arrow table, in which each geometry field is GeoArrow's WKB with its CRS."""
    table = pa.table(data)
    for name, crs in _geometry_fields(definition).items():
        shapes = table[name] if table[name].type == pa.binary() else points_as_wkb(plain(table[name]))
        table = table.set_column(table.schema.get_field_index(name), wkb_field(name, crs), shapes)
    return table


def to_convertible_pandas(data: Rows, definition: Definition) -> pd.DataFrame:
    """Do as `to_pandas`, and give the frame `to_geopandas` and `to_arrow` methods that return the same rows."""
    frame = to_pandas(data, definition)
    # A subclass would not compare equal to a plain frame in pandas's own assertions.
    for convert in (to_geopandas, to_arrow):
        object.__setattr__(frame, convert.__name__, partial(convert, data, definition))
    return frame


def has_geometry(definition: Definition) -> bool:
    """Tell whether such rows can be a GeoDataFrame."""
    return bool(definition.geometry or _geometry_fields(definition))


def free_geometry_name(definition: Definition) -> str:
    """Return the name for a column of points that is added beside the fields."""
    name = "geometry"
    while name in definition:
        name += "_"
    return name


def _geometry_fields(definition: Definition) -> dict[str, str]:
    return {name: field.crs for name, field in definition.fields.items() if field.label == "geometry"}
