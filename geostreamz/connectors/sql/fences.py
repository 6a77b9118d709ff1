"""A query as geofences."""

from typing import Any, Self

from geostreamz.connectors.sql.query import SqlQuery
from geostreamz.connectors.sql.results import check_no_curves
from geostreamz.events.names import match_names
from geostreamz.geo.fences.geofences import Geofences, read_fences
from geostreamz.messages import Error, about
from geostreamz.resources.fence_records import GEOMETRY_NAMES, features_from
from geostreamz.resources.fence_sources import ROLES, FenceRecords


class FenceQuery(FenceRecords, SqlQuery):
    """A query of fences. This is an entry with ``sql`` under ``geofences:`` in a service file."""

    name: str | None = None
    """The column of fence names. Unless set, the column called name."""

    def read(self, known: object) -> tuple[object, Geofences, Self] | None:
        with about(f"the table {self.label}"):
            raw = self.records()
            if raw.columns == known:
                return None
            if not (self.name or match_names(["name"], raw.columns)):  # row numbers would shift with any change
                raise Error(f"set 'name' to the column that tells the fences apart: {', '.join(raw.columns):.300}.")
            if not len(raw.positions):
                others = (name for name in raw.columns if name not in raw.geometries)
                source = self.copy(fields=self.fields or {name: raw.stated.get(name, "string") for name in others})
                return raw.columns, source.no_fences(), source
            columns = dict(self.columns)
            if len(raw.geometries) > 1 and not any(map(columns.get, ("geometry", "x", "y"))):
                if not (usual := match_names(GEOMETRY_NAMES, raw.geometries)):
                    raise Error("several columns hold shapes. Set 'geometry' to the one that is meant.")
                columns["geometry"] = next(iter(usual.values()))
            meant = match_names([columns.get("geometry") or next(iter(raw.geometries), "")], raw.geometries)
            for name in () if columns.get("x") else meant.values():
                check_no_curves(name, raw.columns[name])
            features = features_from([raw], columns, self.crs)
            fences = Geofences(features, crs=self.crs, label=self.label, **self.model_dump(include=ROLES))
            return raw.columns, fences, self.recording(fences)


@read_fences.register
def _read_query(query: SqlQuery, **options: Any) -> Geofences:
    return FenceQuery(**query.plain_options() | options).load()
