"""A file of fences, as a service declares and follows it."""

from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from geostreamz.events.field import Crs
from geostreamz.formats.decode.files import longest_feature
from geostreamz.formats.decode.unpacking import MOST_UNPACKED_BYTES, version_of
from geostreamz.formats.format import Format
from geostreamz.formats.registry import AnyFormat, Zip, format_for
from geostreamz.geo.fences import export
from geostreamz.geo.fences.attributes import HEIGHTS, TIMEZONE
from geostreamz.geo.fences.features import Features, keys_of
from geostreamz.geo.fences.fence_set import FenceSet
from geostreamz.geo.fences.geofences import Geofences, read_fences
from geostreamz.geo.fences.heights import as_number, split_title
from geostreamz.geo.fences.limits import OPTIONS, limit_columns
from geostreamz.locations import Location
from geostreamz.messages import Error
from geostreamz.options import Options
from geostreamz.resources.fence_records import features_from
from geostreamz.resources.fence_rewriting import rewrite, row_edits
from geostreamz.resources.fence_sources import ROLES, FenceRecords


class _FileOptions(Options):
    """The options of a file of fences that no other source has."""

    positional = "path"

    path: Location
    """A file in any format, or its https:// or s3:// URL. It may be zipped or gzipped."""
    format: AnyFormat | None = None
    """Its format. Told from its suffix unless set."""
    crs: Crs | None = None
    """The CRS of a file that states none."""
    layer: str | None = None
    """Which layer, sheet, file in a zip, or folder of a KML file to read."""


class FenceFile(FenceRecords, _FileOptions):
    """A file of fences. This is an entry under ``geofences:`` in a service file."""

    @property
    def label(self) -> str:
        return self.path.stem

    @property
    def is_remote(self) -> bool:
        return self.path.is_url

    def read(self, known: object) -> tuple[object, Geofences, Self] | None:
        path = self.path.fetched()
        if (state := (path, version_of(path))) == known:
            return None
        fences, found = self._fences(path)
        if known and (path, version_of(path)) != state:
            raise Error("the fences changed while they were being read.")
        return state, fences, (self.copy(format=found) if found else self).recording(fences)

    def column_names(self) -> list[str]:
        """Return the columns that could name its fences."""
        return list(self.features().columns)

    def features(self) -> Features:
        """Return its shapes and columns as they are, not yet made into fences."""
        limit = longest_feature.set(MOST_UNPACKED_BYTES)
        try:
            return self._features(self.path.fetched())[0]
        finally:
            longest_feature.reset(limit)

    def written_back(self, fences: FenceSet, file: Path) -> Self | None:
        if self.is_remote or not file.is_file() or self.path.path.resolve() != file:
            return None
        features, found = self._features(file)
        format = found or format_for(file, self.format)
        is_zipped = isinstance(format, Zip)
        format = format.with_layer(self.layer) if self.layer and not is_zipped else format
        if not is_zipped and format.metadata(file, export.NOTE):
            return None  # it has the layout that `save` writes
        if self.radius:
            raise Error(f"{file.name} holds points that a radius makes circles of. Save the fences under another name.")
        keys = keys_of(features, self.name, self.category, self.label)
        limits = limit_columns(features.columns, self.model_dump(include=set(OPTIONS)))
        before = Geofences(features, crs=self.crs, label=self.label, **self.model_dump(include=ROLES)).current()
        edits = row_edits(before, fences, keys, limits, self.label)
        for limit, title in ((limit, limits[limit]) for limit in HEIGHTS if limit in limits):
            unit, is_whole = split_title(title)[1] or self.height_unit, features.columns[title].type == pa.int64()
            for values in (edit.values for edit in edits if unit and isinstance(edit.values.get(title), str)):
                given, values[title] = values[title], as_number(limit, values[title], str(unit))
                if is_whole and isinstance(values[title], float):
                    raise Error(f"{title!r} holds whole numbers of {unit}, so give the {limit} {given} as one.")
        for edit in (edit for edit in edits if TIMEZONE not in limits and edit.values.get(TIMEZONE) == self.timezone):
            edit.values.pop(TIMEZONE, None)
        rewrite(file, edits, self.layer or getattr(format, "layer", None), getattr(format, "encoding", None))
        adds_category = not keys.category_column and any("category" in edit.values for edit in edits)
        return self.copy(category="category") if adds_category else self

    def _fences(self, path: Path) -> tuple[Geofences, Format | None]:
        """Return the fences, and the format if any of its options were found from the file."""
        columns = self.model_dump(include=ROLES)
        label = self.path.stem if "${" not in self.path.stem else Location.of(path).stem
        limit = longest_feature.set(MOST_UNPACKED_BYTES)
        try:
            features, found = self._features(path)
            return Geofences(features, crs=self.crs, label=label, **columns), found
        except Error as error:
            raise Error(f"{'' if str(error).startswith(path.name) else f'{path.name}: '}{error}") from None
        finally:
            longest_feature.reset(limit)

    def _features(self, path: Path) -> tuple[Features, Format | None]:
        format = outer = format_for(path, self.format)
        if isinstance(outer, Zip):
            copy, format = outer.unpacked(path, self.layer)
            path = copy.path
        elif self.layer:
            format = format.with_layer(self.layer)
        found = format.settled(path, names := [name for name in self.columns.values() if name])
        features = features_from(found.looking_for(path, names).for_shapes().scan(path, None), self.columns, self.crs)
        features = export.restored(features, note) if (note := found.metadata(path, export.NOTE)) else features
        return features, None if found == format else outer.copy(format=found) if isinstance(outer, Zip) else found


@read_fences.register
def _read_file(path: object, **options: Any) -> Geofences:
    return FenceFile(**{"path": path, **options}).load()
