"""The versions of a step's resources: which is in force, which are on their way, and how they outlast a restart."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from geostreamz.contracts.step import Resource
from geostreamz.storage.blobs import Blob
from geostreamz.storage.entries import Entry, encode


@dataclass(frozen=True, eq=False)
class Version:
    """A version, with when it came."""

    value: Any
    stamp: int
    blob: Blob | None = None

    @classmethod
    def of(cls, resource: Resource, value: Any, stamp: int) -> "Version":
        """Return a version that is packed if a checkpoint ever wants it."""
        return cls(value, stamp, Blob(partial(_encoded, resource, value)) if resource.storable else None)


@dataclass
class ResourceVersions:
    """One resource of one step."""

    resource: Resource
    in_force: Version
    newest: Version
    """The last that was queued."""
    loaded: Version
    """As it came from its source, before any edit."""
    waiting: list[Version] = field(default_factory=list)
    """Those that an earlier run had yet to reach."""
    successor: Any = None
    """What its source holds now, if an earlier run had something else."""
    replayed: bool = False
    """Whether its versions come from a recording."""

    @classmethod
    def first(cls, resource: Resource, value: Any, stamp: int) -> "ResourceVersions":
        """Begin with the version that the step was bound to."""
        version = Version.of(resource, value, stamp)
        return cls(resource, version, version, version)

    def save(self) -> dict[str, Any] | None:
        """Return its part of a checkpoint."""
        part = {"in_force": self.in_force.blob, "stamp": self.in_force.stamp, "loaded": self.loaded.blob}
        return part if self.resource.storable else None

    def restore(self, saved: Mapping[str, Any], logged: Iterable[Entry]) -> bool:
        """Go back to a checkpoint's version, with those `logged` since. Tell whether edits lost to a changed source."""
        resource, today = self.resource, self.newest.value
        in_force, loaded = (self._unpacked(saved[key], saved["stamp"]) for key in ("in_force", "loaded"))
        if in_force.value is None:
            return False
        self.in_force = self.newest = in_force
        for metadata, tables, _ in logged:
            if (
                metadata["after"] == self.newest.stamp
                and (value := resource.unpack(tables, self.newest.value)) is not None
            ):
                self.newest = Version.of(resource, value, metadata["stamp"])
                self.waiting.append(self.newest)
        if not are_same(resource, self.newest.value, today):
            if not (resource.editable and are_same(resource, loaded.value, today)):
                self.successor = None if resource.editable else today
                return resource.editable and not are_same(resource, loaded.value, self.newest.value)
            resource.adopt(self.newest.value)
            today = resource.load()
        self.loaded, self.newest = loaded, Version(today, self.newest.stamp, self.newest.blob)
        return False

    def is_as_saved(self, saved: Mapping[str, Any]) -> bool:
        """Tell whether its source holds what it did."""
        return self._unpacked(saved["loaded"], 0).value is self.newest.value

    def _unpacked(self, blob: Blob, stamp: int) -> Version:
        tables, today = blob.read().tables, self.newest.value
        value = today if tables == self.resource.pack(today, None) else self.resource.unpack(tables, None)
        return Version(value, stamp, blob)


def are_same(resource: Resource, one: Any, other: Any) -> bool:
    """Tell whether two versions have the same contents."""
    return one is other or (one is not None and resource.pack(one, None) == resource.pack(other, None))


def _encoded(resource: Resource, value: Any) -> bytes:
    return encode({}, resource.pack(value, None), compress=True)
