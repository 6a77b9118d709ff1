"""The roads of an OpenStreetMap extract, through GDAL."""

import re
from collections.abc import Generator
from typing import Annotated, Literal

import pyarrow as pa
import pyarrow.compute as pc
import pyogrio
from pydantic import Field as Bounds
from pydantic import StringConstraints

from geostreamz.events.definition import Definition
from geostreamz.events.field import WGS84
from geostreamz.formats.decode.chunks import RawColumns
from geostreamz.formats.decode.files import Readable
from geostreamz.formats.decode.unpacking import plain_copy
from geostreamz.formats.format import BinaryDecoder, Decoder, Format
from geostreamz.formats.frames import raw_arrow
from geostreamz.formats.gis.layers import gdal_errors
from geostreamz.messages import Error, about

_MAIN = ("motorway", "trunk", "primary", "secondary", "tertiary")
_DRIVEN = (*_MAIN, *(f"{kind}_link" for kind in _MAIN), "unclassified", "residential", "living_street", "service")
_PBF = re.compile(rb"\x00\x00..\n\tOSMHeader", re.DOTALL)
_XML = re.compile(rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<osm[\s>]")
_TAGS = ("ref", "surface", "service", "bridge", "tunnel")
_KMH_IN = {"": 1.0, "km/h": 1.0, "mph": 1.609344, "knots": 1.852}
_Kinds = tuple[Annotated[str, StringConstraints(pattern=r"^[a-z_]+$")], ...]


class OpenStreetMap(Format):
    """The roads in an ``.osm.pbf`` or ``.osm`` file of OpenStreetMap. Each way is a record.

    It has ``osm_id``, ``name``, ``highway``, ``oneway`` (1 as drawn, -1 against that, else 0), ``maxspeed_kmh``,
    ``ref``, ``surface``, ``service``, ``bridge``, ``tunnel`` and its line.
    """

    type: Literal["osm"] = "osm"
    highways: Annotated[_Kinds, Bounds(min_length=1)] = (*_DRIVEN, "busway", "road")
    """The values of the tag ``highway`` to read. Those of roads for motor vehicles unless set."""

    suffixes = (".pbf", ".osm")
    writable = False

    def decoder(self) -> Decoder:
        return BinaryDecoder(self)

    def scan(self, path: Readable, definition: Definition | None) -> Generator[RawColumns]:
        copy = plain_copy(path, ".osm")
        with about(path.name):
            with copy.path.open("rb") as file:
                start = file.read(1024)
            if not (_PBF.match(start) or _XML.match(start)):
                raise Error("it is not a file of OpenStreetMap, whatever its name says.")
            kinds = ", ".join(f"'{kind}'" for kind in self.highways)
            query = f"SELECT osm_id, name, highway, other_tags FROM lines WHERE highway IN ({kinds})"
            with gdal_errors():
                # Reading by Arrow would pass over the damage in a file, and give only some of its roads.
                _, _, lines, fields = pyogrio.raw.read(copy.path, sql=query, USE_CUSTOM_INDEXING="NO")
        ids, names, highways, tags = (pa.array(values, pa.string()) for values in fields)
        roads = {"osm_id": ids.cast(pa.int64()), "name": names, "highway": highways}
        roads |= {"oneway": _directions(tags, highways), "maxspeed_kmh": _speeds(_tag(tags, "maxspeed"))}
        roads |= {name: _tag(tags, name) for name in _TAGS} | {"geometry": pa.array(lines, pa.binary())}
        yield raw_arrow(pa.record_batch(roads), definition, 1, {"geometry": WGS84})


def _tag(tags: pa.Array, key: str) -> pa.Array:
    """Return one tag's values. GDAL gives all of a way's as ``"key"=>"value",...``."""
    return pc.struct_field(pc.extract_regex(tags, rf'(?:^|,)"{key}"=>"(?P<value>[^"\\]*)"'), "value")


def _directions(tags: pa.Array, highways: pa.Array) -> pa.Array:
    def among(values: pa.Array, *wanted: str) -> pa.Array:
        return pc.is_in(values, pa.array(wanted))

    stated = _tag(tags, "oneway")
    implied = pc.or_(among(_tag(tags, "junction"), "roundabout", "circular"), among(highways, "motorway"))
    forward = pc.or_(among(stated, "yes", "true", "1"), pc.and_(implied, stated.is_null()))
    return pc.subtract(forward.cast(pa.int16()), among(stated, "-1", "reverse").cast(pa.int16()))


def _speeds(limits: pa.Array) -> pa.Array:
    numbers, units = pc.extract_regex(limits, r"^(?P<number>\d+(?:\.\d+)?) ?(?P<unit>km/h|mph|knots|)$").flatten()
    factors = pa.array(_KMH_IN.values()).take(pc.index_in(units, pa.array(_KMH_IN.keys())))
    return pc.round(pc.multiply(numbers.cast(pa.float64()), factors), 1)
