"""GeoPackage, Shapefile, FlatGeobuf and File Geodatabase, through GDAL.

GDAL picks a driver by a file's content, and some of its drivers fetch what a file points at. So it is shown only
content whose format has been checked.
"""

import re
import warnings
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import pyarrow as pa
import pyarrow.compute as pc
import pyogrio

from geostreamz.events.definition import Definition
from geostreamz.events.field import Field, crs_name
from geostreamz.formats.decode.chunks import RawColumns
from geostreamz.formats.decode.encodings import encoding_of, tell_encoding
from geostreamz.formats.decode.files import Readable, suffixes_of
from geostreamz.formats.decode.unpacking import files_of, plain_copy
from geostreamz.formats.format import BinaryDecoder, Decoder, Format, chosen_layer
from geostreamz.formats.frames import raw_arrow
from geostreamz.messages import Error, about

_ROWS_READ = 50_000
_GEOMETRY = "geometry"
_READ_AS_A_URL = re.compile(r'[!?#;"]')


class LayerFormat(Format):
    """A format of layers, each a table with or without a geometry."""

    layer: str | None = None
    """The layer to read. Unless set, the only one with shapes, or else the only one."""

    writable = False
    title: ClassVar[str]
    signature: ClassVar[bytes]
    """What a file of this format begins with."""
    has_object_ids: ClassVar[bool] = False
    """Whether the numbers of its rows are a column that its users know."""

    def decoder(self) -> Decoder:
        return BinaryDecoder(self)

    def with_layer(self, layer: str) -> Self:
        return self.copy(layer=layer)

    def metadata(self, path: Readable, key: str) -> Any:
        with self._opened(path) as (source, layer), gdal_errors():
            return (pyogrio.read_info(source, layer=layer)["layer_metadata"] or {}).get(key)

    def scan(self, path: Readable, definition: Definition | None) -> Generator[RawColumns]:
        with self._opened(path) as (source, layer):
            done = 0
            with gdal_errors():
                info = pyogrio.read_info(source, layer=layer)
            kinds, total = zip(info["fields"], info["ogr_types"], strict=True), info["features"]
            times = {str(name): Field("date") for name, kind in kinds if kind == "OFTDateTime"}
            for table, geometries in self._tables(source, layer, path.name):
                for name in times.keys() & table.schema.names:  # GDAL pads those of a geodatabase
                    table = table.set_column(table.schema.names.index(name), name, pc.ascii_rtrim(table[name], "\0"))
                raw = replace(raw_arrow(table, definition, done + 1, geometries), stated=times)
                done += table.num_rows
                yield replace(raw, progress=min(done / total, 1.0) if total > 0 else None)

    def _tables(self, source: str, layer: str, name: str) -> Iterator[tuple[pa.RecordBatch, dict[str, Any]]]:
        """Yield at least one part of a layer, with its geometry's name and CRS."""
        with ExitStack() as stack:
            with gdal_errors():
                options = {"batch_size": _ROWS_READ, "use_pyarrow": True, "return_fids": self.has_object_ids}
                # As Arrow's timestamps, times would lose their offsets, or gain one that they do not have.
                options["datetime_as_string"] = True
                about_layer, reader = stack.enter_context(pyogrio.open_arrow(source, layer=layer, **options))
            shapes = about_layer["geometry_name"] or "wkb_geometry"
            names = [
                _GEOMETRY if title == shapes else f"attributes.{title}" if title == _GEOMETRY else title
                for title in reader.schema.names
            ]
            # A GeoPackage must name a CRS, and has entries that stand for none.
            crs = (
                about_layer["crs"]
                if about_layer["crs"] and "undefined" not in about_layer["crs"][:40].lower()
                else None
            )
            geometries = {_GEOMETRY: crs and crs_name(crs)} if shapes in reader.schema.names else {}
            empty: pa.RecordBatch | None = pa.RecordBatch.from_pylist([], reader.schema)
            while True:
                with gdal_errors():
                    batch, empty = next(reader, empty), None
                if batch is None:
                    return
                yield pa.record_batch([_in_utf8(column, name) for column in batch.columns], names), geometries

    @contextmanager
    def _opened(self, path: Readable) -> Iterator[tuple[str, str]]:
        """Give what GDAL should open, and the layer."""
        suffix = self.suffixes[0]
        in_place = isinstance(path, Path) and suffixes_of(path) == (suffix, False) and self._can_name(path)
        copy = None if in_place else plain_copy(path, suffix)
        file = copy.path if copy else Path(str(path))
        with about(path.name):
            self._check(file)
            source = self._source(file)
            with gdal_errors():
                kinds = dict(pyogrio.list_layers(source).tolist())
            shaped = [name for name, kind in kinds.items() if kind is not None]
            layer = chosen_layer(list(kinds) if self.layer or not shaped else shaped, self.layer)
            yield source, layer

    def _can_name(self, path: Path) -> bool:
        return not _READ_AS_A_URL.search(str(path))

    def _source(self, path: Path) -> str:
        return str(path)

    def _check(self, path: Path) -> None:
        with path.open("rb") as file:
            if file.read(len(self.signature)) != self.signature:
                raise Error(f"it is not a {self.title}, whatever its name says.")


class GeoPackage(LayerFormat):
    """A layer or a table of a GeoPackage."""

    type: Literal["geopackage"] = "geopackage"

    suffixes = (".gpkg",)
    title, signature = "GeoPackage", b"SQLite format 3\x00"

    def check_writable(self) -> None:
        raise Error("a GeoPackage has an output of its own: gs.outputs.GeoPackage, or type: geopackage.")

    def _can_name(self, path: Path) -> bool:
        return '"' not in str(path)

    def _source(self, path: Path) -> str:
        return f'GPKG:"{path}"'


class Shapefile(LayerFormat):
    """A Shapefile, with its ``.shx`` and ``.dbf`` beside it."""

    type: Literal["shapefile"] = "shapefile"

    suffixes = (".shp",)
    title, signature = "Shapefile", b"\x00\x00\x27\x0a"

    def _check(self, path: Path) -> None:
        super()._check(path)
        for suffix in {".shx", ".dbf"} - {file.suffix.lower() for file in files_of(path)}:
            raise Error(f"the Shapefile's {suffix} file is missing. Keep it beside the .shp file.")


class FlatGeobuf(LayerFormat):
    """A FlatGeobuf file."""

    type: Literal["flatgeobuf"] = "flatgeobuf"

    suffixes = (".fgb",)
    title, signature = "FlatGeobuf file", b"fgb\x03fgb"


class FileGeodatabase(LayerFormat):
    """A feature class or a table of an Esri File Geodatabase, which is a folder."""

    type: Literal["file_geodatabase"] = "file_geodatabase"

    suffixes = (".gdb",)
    title, signature, has_object_ids = "File Geodatabase", b"\x03\x00\x00\x00", True

    def _check(self, path: Path) -> None:
        if not (catalogue := path / "a00000001.gdbtable").is_file():
            raise Error("it is not a File Geodatabase: that is a folder of .gdbtable files.")
        super()._check(catalogue)


def _in_utf8(column: pa.Array, name: str) -> pa.Array:
    """Return a column with its text decoded. GDAL leaves it as it is where a file names no encoding."""
    try:
        column.validate(full=True)
    except pa.ArrowInvalid:
        texts = column.view(pa.binary()).to_pylist() if column.type == pa.string() else []
        if (encoding := encoding_of(b"\n".join(filter(None, texts)))) in (None, "utf-8"):
            raise Error(
                "its text is not UTF-8, and it names no other encoding. Save it as UTF-8, or beside a "
                "Shapefile put a .cpg file that holds the encoding's name, such as 1251."
            ) from None
        tell_encoding(name, str(encoding))
        return pa.array([text and text.decode(encoding, "replace") for text in texts], pa.string())
    return column


@contextmanager
def gdal_errors() -> Iterator[None]:
    """Have what GDAL raises say that the file is damaged."""
    try:
        with warnings.catch_warnings():
            # We drop measures and close open rings ourselves.
            warnings.filterwarnings("ignore", "Measured|Non closed ring|Non-conformant content")
            yield
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError, pa.ArrowException, UnicodeError) as error:
        raise Error(f"it is damaged or incomplete ({error}).") from None
