"""What one subscriber has asked for: which events, which fields, and in which CRS."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import shapely

from geostreamz.connectors.stream_service.where import as_expression
from geostreamz.events.batch import Batch
from geostreamz.events.columns import flags
from geostreamz.events.convert.geometries import as_wkb
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.expressions import compile_condition
from geostreamz.formats.esri.format import EsriJson
from geostreamz.formats.esri.geometry import crs_from_esri, shape_from_esri
from geostreamz.geo.geodesy.crs import is_same, transform_shapes
from geostreamz.messages import Error, about

_SHAPE = "\0shape"  # no field has this name


class Subscription:
    """A filter, in ArcGIS's terms: ``where``, ``geometry`` and ``outFields``."""

    def __init__(self, definition: Definition, reference: Any, filter: Mapping[str, Any], *, wrapped: bool) -> None:
        """With `wrapped`, the features of a batch go in one message, as a custom stream layer expects."""
        self.reference, self.wrapped = reference, wrapped
        self.filter = {name: filter[name] for name in ("where", "geometry", "outFields") if filter.get(name)}
        self.key = json.dumps([reference, self.filter, wrapped], sort_keys=True)
        """A text that is the same for equal subscriptions."""
        with about("outSR"):
            self._crs = crs_from_esri(_loaded(reference)) or str(definition.crs)
        # ArcGIS has no booleans, so a subscriber knows them as 0 and 1.
        self._booleans = [name for name, field in definition.fields.items() if field.label == "boolean"]
        self._seen = definition.with_fields(dict.fromkeys(self._booleans, "short"))
        with about("where"):
            where = str(self.filter.get("where", "")).strip()
            self._condition = compile_condition(as_expression(where, self._seen), self._seen) if where else None
        with about("geometry"):
            self._area = self._area_of(_loaded(self.filter.get("geometry")), filter.get("spatialRel"))
        wanted = self.filter.get("outFields", "*")
        names = {str(name).strip().lower() for name in (wanted if isinstance(wanted, list) else str(wanted).split(","))}
        kept = [
            name
            for name in definition.fields
            if name != definition.geometry
            and (names & {"*", name.lower()} or name in (definition.track_id, definition.time))
        ]
        fields = {name: self._seen[name] for name in kept} | {_SHAPE: Field("geometry", crs=self._crs)}
        self._sent = Definition(fields=fields, geometry=_SHAPE)
        self._as_it_is = "*" in names and is_same(self._crs, str(definition.crs))

    def messages(self, batch: Batch) -> list[bytes]:
        """Return what to send for a batch."""
        batch = batch.with_columns(self._seen, {name: batch[name].cast(pa.int16()) for name in self._booleans})
        if self._condition:
            batch = batch.filter(flags(self._condition.evaluate(batch)[0]))
        if self._area or not self._as_it_is:
            shapes = transform_shapes(batch.shapes(), str(batch.definition.crs), self._crs)
            keep = ~np.isinf(shapely.bounds(shapes)).any(axis=1)
            keep &= shapely.intersects(self._area, shapes) if self._area else True
            batch = batch.filter(keep).with_columns(self._sent, {_SHAPE: as_wkb(shapes[keep])})
        features = EsriJson().as_messages(batch.data, batch.definition) if len(batch) else []
        if self.wrapped and features:
            return [b'{"type":"featureResult","features":[%b]}' % b",".join(features)]
        return features

    def _area_of(self, geometry: Any, relation: Any) -> Any:
        if relation not in (None, "", "esriSpatialRelIntersects", "esriSpatialRelEnvelopeIntersects"):
            raise Error("the only spatialRel is esriSpatialRelIntersects.")
        if (area := shape_from_esri(geometry)) is None:
            return None
        own = crs_from_esri(geometry.get("spatialReference")) or self._crs
        area = transform_shapes(np.array([area]), own, self._crs)[0]
        shapely.prepare(area)
        return area


def _loaded(value: Any) -> Any:
    """Return what a parameter stands for. It may be JSON, or a bare wkid."""
    try:
        value = json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise Error("it is not JSON.") from None
    return {"wkid": value} if isinstance(value, int) else value
