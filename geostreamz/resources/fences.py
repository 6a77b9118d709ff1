"""Geofences as a resource: each edit is a new version."""

import threading
from collections.abc import Callable
from pathlib import Path

from geostreamz.contracts.step import Resource, Snapshot
from geostreamz.formats.decode.unpacking import files_of
from geostreamz.geo.fences import packing
from geostreamz.geo.fences.fence_set import FenceSet
from geostreamz.geo.fences.geofences import Geofences
from geostreamz.resources.fence_files import FenceFile


class FenceResource(Resource):
    """A resource whose versions are the states of a user's `Geofences`."""

    storable = editable = True

    def __init__(self, fences: Geofences) -> None:
        self._fences = fences
        self.refresh = fences.followed and fences.followed.refresh

    @property
    def files(self) -> tuple[Path, ...]:
        origin = self._fences.followed.source if self._fences.followed else self._fences.origin
        return files_of(origin.path.path) if isinstance(origin, FenceFile) and not origin.is_remote else ()

    @property
    def has_unknown_fields(self) -> bool:
        followed = self._fences.followed
        return bool(followed) and not (followed.has_read or followed.source.fields)

    def connect(self) -> None:
        if self._fences.followed and not self._fences.followed.has_read:
            self.reload()

    def load(self) -> FenceSet:
        return self._fences.current()

    def reload(self) -> None:
        self._fences.followed.catch_up(self._fences)

    @property
    def label(self) -> str:
        return f"the fences {self._fences.label}"

    def pack(self, version: FenceSet, before: FenceSet | None) -> Snapshot:
        return packing.pack(version, before)

    def unpack(self, tables: Snapshot, before: FenceSet | None) -> FenceSet:
        return packing.unpack(tables, before)

    def adopt(self, version: FenceSet) -> None:
        self._fences.replace(Geofences(version))

    def subscribe(self, callback: Callable[[FenceSet], None]) -> Callable[[], None]:
        turn = threading.Lock()

        def send_current(_: object = None) -> None:
            with turn:  # or an edit in another thread could overtake the first call
                callback(self._fences.current())

        unsubscribe = self._fences.subscribe(send_current)
        send_current()
        return unsubscribe
