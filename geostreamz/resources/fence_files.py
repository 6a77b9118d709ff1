"""A file of fences, as a service declares and follows it."""

from pathlib import Path
from typing import Any, Self

from geostreamz.events.field import Crs
from geostreamz.formats.decode.files import longest_feature
from geostreamz.formats.decode.unpacking import MOST_UNPACKED_BYTES, version_of
from geostreamz.formats.registry import AnyFormat, Zip, format_for
from geostreamz.geo.fences import export
from geostreamz.geo.fences.features import Features
from geostreamz.geo.fences.geofences import Geofences, read_fences
from geostreamz.locations import Location
from geostreamz.messages import Error
from geostreamz.options import Options
from geostreamz.resources.fence_records import features_from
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
        fences = self._fences(path)
        if known and (path, version_of(path)) != state:
            raise Error("the fences changed while they were being read.")
        return state, fences, self.recording(fences)

    def _fences(self, path: Path) -> Geofences:
        columns = self.model_dump(include=ROLES)
        label = self.path.stem if "${" not in self.path.stem else Location.of(path).stem
        limit = longest_feature.set(MOST_UNPACKED_BYTES)
        try:
            return Geofences(self._features(path), crs=self.crs, label=label, **columns)
        except Error as error:
            raise Error(f"{'' if str(error).startswith(path.name) else f'{path.name}: '}{error}") from None
        finally:
            longest_feature.reset(limit)

    def _features(self, path: Path) -> Features:
        format = format_for(path, self.format)
        if isinstance(format, Zip):
            copy, format = format.unpacked(path, self.layer)
            path = copy.path
        elif self.layer:
            format = format.with_layer(self.layer)
        format = format.for_shapes().settled(path, [name for name in self.columns.values() if name])
        features = features_from(format.scan(path, None), self.columns, self.crs)
        return export.restored(features, note) if (note := format.metadata(path, export.NOTE)) else features


@read_fences.register
def _read_file(path: object, **options: Any) -> Geofences:
    return FenceFile(**{"path": path, **options}).load()
