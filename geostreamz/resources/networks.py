"""A street network, as a service declares and reads it."""

import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import shapely
from pydantic import BeforeValidator, PlainValidator, model_validator

from geostreamz.contracts.python_objects import FrameOption, as_table
from geostreamz.contracts.step import Resource
from geostreamz.events.batch import Integers
from geostreamz.events.convert.geometries import Shapes, as_wkb
from geostreamz.events.convert.texts import as_text
from geostreamz.events.convert.values import convert, field_for
from geostreamz.events.field import WGS84, Crs
from geostreamz.events.ids import id_texts
from geostreamz.events.keys import stable_hash
from geostreamz.formats.decode.unpacking import files_of, version_of
from geostreamz.formats.registry import AnyFormat
from geostreamz.geo.fences.features import Features, column_named, features_of
from geostreamz.geo.geodesy.crs import describe, metres_per_unit, transform
from geostreamz.geo.linework import all_vertices, spread
from geostreamz.geo.network.graph import StreetGraph
from geostreamz.geo.network.junctions import Join, cut_at_junctions
from geostreamz.locations import Location
from geostreamz.messages import Error, about, notify
from geostreamz.options import Options
from geostreamz.resources.fence_files import FenceFile

_STRAIGHT_METRES, _ROUND_THE_EARTH = 500, 40_000_000
_YES, _NO = ("yes", "y", "true", "1"), ("no", "n", "false", "0")
_ONE_WAY = dict.fromkeys((*_YES, "ft", "f", "forward"), 1) | dict.fromkeys(("-1", "tf", "t", "reverse", "backward"), -1)
_ONE_WAY |= dict.fromkeys((*_NO, "", "b", "both", "tw", "reversible", "alternating"), 0)
_TWO_WAY = dict.fromkeys((*_YES, "t", ""), 0) | dict.fromkeys((*_NO, "f"), 1)


def _as_word(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


class Network(Options):
    """The streets that vehicles drive on: a file of lines, with the direction of those that are one-way.

    Examples
    --------
    >>> import geostreamz as gs
    >>> "maxspeed_kmh" in gs.Network.read(gs.sample.STREETS).graph().attributes
    True
    """

    positional = "path"
    is_inline = True

    path: Annotated[Location | FrameOption, PlainValidator(as_table, json_schema_input_type=str)]
    """A file of lines in any format, such as OpenStreetMap's ``.osm.pbf``, or a GeoDataFrame."""
    id: str | None = None
    """The column of the lines' ids. Unless set, a column called id or edge_id, or else an id made from its shape."""
    one_way: Annotated[str | None, BeforeValidator(_as_word)] = None
    """The column that is true for a line driven only as it is drawn, or true or false for all the lines. Unless set,
    one called oneway or one_way."""
    two_way: str | None = None
    """In place of one_way, a column that is false for such a line. Unless set, one called twoway or two_way."""
    join: Join = "auto"
    """Whether lines join only at their ``ends``, or at all the ``vertices`` that they share. Unless set, at their
    ends if nearly all that meet do so there."""
    format: AnyFormat | None = None
    """The file's format. Told from its suffix unless set."""
    layer: str | None = None
    """Which layer, sheet or file in a zip to read."""
    crs: Crs | None = None
    """The CRS of a file that states none."""

    @model_validator(mode="before")
    @classmethod
    def _path_alone(cls, options: Any) -> Any:
        options = options if isinstance(options, Mapping | Network) else {"path": options}
        # A script that is written for it holds the frame's shapes, and not its CRS.
        crs = getattr(options.get("path"), "crs", None) if isinstance(options, Mapping) else None
        return {**options, "crs": crs} if crs else options

    @model_validator(mode="after")
    def _one_direction_column(self) -> Self:
        if self.one_way and self.two_way:
            raise Error("give 'one_way' or 'two_way', not both.")
        return self

    @classmethod
    def read(cls, path: Any, **options: Any) -> Self:
        """Read a network now, so that what is wrong with it is told here. The options are those of the class."""
        network = cls(path=path, **options)
        for warning in network.graph().warnings():
            notify(warning)
        return network

    @property
    def label(self) -> str:
        """What it is called."""
        return self.path.stem if isinstance(self.path, Location) else "streets"

    def graph(self) -> StreetGraph:
        """Return the network as its file now is."""
        if isinstance(self.path, FrameOption):
            return self.path.once(repr(self), self._read)
        return _cached(self, version_of(self.path.existing_file()))

    def column_names(self) -> list[str]:
        """Return the columns of its source."""
        return list(self._features().columns)

    def _features(self) -> Features:
        if isinstance(self.path, FrameOption):
            frame = self.path.frame
            return features_of(frame if hasattr(frame, "crs") else pa.table(_with_wkb(frame)))
        return FenceFile(path=self.path, format=self.format, layer=self.layer, crs=self.crs).features()

    def _read(self) -> StreetGraph:
        with about(f"the network {self.path}" if isinstance(self.path, Location) else "the network"):
            features = self._features()
            shapes, rows = _lines_in_degrees(features, self.crs)
            directions = self._directions(features)
            if "osm_id" in features.columns and self.id is None and (shapely.get_type_id(shapes) == 1).all():
                shapes, ways = cut_at_junctions(shapes)
                rows, numbers = rows[ways], spread(np.bincount(ways))[1] + 1
                id_column, ids = None, as_text(features.columns["osm_id"].take(rows))
                ids = pc.binary_join_element_wise(ids, pa.array(numbers).cast(pa.string()), "-")
            else:
                id_column, ids = self._ids(features, rows)
            columns = {name: column.take(rows) for name, column in features.columns.items() if name != id_column}
            return StreetGraph(
                shapes, ids, {name: _typed(own) for name, own in columns.items()}, directions[rows], self.join
            )

    def _ids(self, features: Features, rows: Integers) -> tuple[str | None, pa.Array]:
        name = column_named("id", self.id, features) or _usual(features, "edgeid") or _usual(features, "id")
        ids = _typed(features.columns[name].take(rows)) if name else pa.nulls(len(rows))
        is_sound = not ids.null_count and pc.count_distinct(ids).as_py() == len(ids)
        if is_sound and pa.types.is_floating(ids.type):
            ids = ids.cast(pa.int64()) if pc.all(pc.equal(ids, pc.trunc(ids))).as_py() else as_text(ids)
        if is_sound or not self.id:
            return (name, ids) if is_sound else (None, _ids_of_shapes(features.shapes[rows]))
        if ids.null_count:
            raise Error(f"id: row {rows[np.asarray(ids.is_null())][0] + 1} has no {name!r}. Give each line an id.")
        repeated = ids[int(ids.to_pandas().duplicated().argmax())].as_py()
        raise Error(f"id: {repeated!r} stands more than once in {name!r}. Name a column that tells the lines apart.")

    def _directions(self, features: Features) -> Integers:
        if self.one_way in ("true", "false") and self.one_way not in features.columns:
            return np.full(len(features.shapes), int(self.one_way == "true"))
        one_way, two_way = (column_named(option, getattr(self, option), features) for option in ("one_way", "two_way"))
        one_way = one_way or (None if two_way else _usual(features, "oneway"))
        if not (name := one_way or two_way or _usual(features, "twoway")):
            return np.zeros(len(features.shapes), np.int64)
        texts = as_text(features.columns[name]).fill_null("").dictionary_encode()
        values = [text.strip().lower().removesuffix(".0") for text in texts.dictionary.to_pylist()]
        meanings = _ONE_WAY if one_way else _TWO_WAY
        if one_way and "b" not in values and {"t", "f"} & {*values}:
            raise Error(f"T and F in {name!r} could be true and false, or to and from. Write yes, no, FT or TF.")
        for unknown in (value for value in values if value not in meanings):
            allowed = "yes, no, -1, FT or TF" if one_way else "yes or no"
            raise Error(f"{unknown!r} in the column {name!r} is not a direction. Write {allowed}, or nothing.")
        return np.asarray(pa.array([meanings[value] for value in values]).take(texts.indices))


@lru_cache(maxsize=2)
def _cached(network: Network, version: object) -> StreetGraph:
    return network._read()


def _ids_of_shapes(shapes: Shapes) -> pa.Array:
    """Return ids that stay the same when other lines are added, removed or sorted, as the numbers of rows do not."""
    hashes = pd.Series(stable_hash(as_wkb(shapes).view(pa.string())).view(np.int64))
    return id_texts("e", (hashes + hashes.groupby(hashes).cumcount()).to_numpy())


def _with_wkb(frame: pd.DataFrame) -> pd.DataFrame:
    has_shapes = "geometry" in frame and shapely.is_valid_input(frame["geometry"]).all()
    return frame.assign(geometry=shapely.to_wkb(frame["geometry"])) if has_shapes else frame


def _usual(features: Features, name: str) -> str | None:
    return next((title for title in features.columns if re.sub(r"[\W_]", "", title).lower() == name), None)


def _typed(column: pa.Array) -> pa.Array:
    return convert(column, field_for(column.type))[0]


def _lines_in_degrees(features: Features, given: str | None) -> tuple[Shapes, Integers]:
    """Return the features that are lines, and their rows."""
    shapes = features.shapes
    rows = np.flatnonzero(np.isin(shapely.get_type_id(shapes), (1, 5)) & (shapely.length(shapes) > 0))
    if not len(rows):
        kinds = sorted({f"{shape.geom_type}s" for shape in shapes[:1_000] if shape} - {"LineStrings"})
        raise Error(
            f"it has no lines{', only ' + ' and '.join(kinds) if kinds else ''}. Give the streets' centre lines."
        )
    if (crs := features.crs or given or features.usual_crs) is None:
        raise Error("it states no CRS. Give 'crs', such as 'EPSG:4326' for longitude and latitude.")
    lines = shapely.force_2d(shapes[rows]) if shapely.has_z(shapes[rows]).any() else shapes[rows]
    if unit := metres_per_unit(crs):  # a long segment that is straight in a projection is not so in degrees
        long = np.flatnonzero((lengths := shapely.length(lines) * unit) > _STRAIGHT_METRES)
        long = long[lengths[long] < _ROUND_THE_EARTH]
        lines[long] = shapely.segmentize(lines[long], _STRAIGHT_METRES / unit)
    if crs != WGS84:
        lines = shapely.transform(lines, lambda x, y: transform(x, y, crs, WGS84), interleaved=False)
    if not all_vertices(lines, lambda places: np.abs(places) <= (360, 90)).all():
        if features.crs or given:
            raise Error(f"its coordinates do not fit its CRS, which is {describe(crs)}.")
        raise Error("it states no CRS, and its coordinates are not longitudes and latitudes. Give 'crs'.")
    return lines, rows


class NetworkResource(Resource):
    """A resource whose versions are the graphs of a network."""

    def __init__(self, network: Network) -> None:
        self._network = network

    @property
    def files(self) -> tuple[Path, ...]:
        return files_of(path.path) if isinstance(path := self._network.path, Location) else ()

    @property
    def label(self) -> str:
        return f"the network {self._network.label}"

    def load(self) -> StreetGraph:
        return self._network.graph()
