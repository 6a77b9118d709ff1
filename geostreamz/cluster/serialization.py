"""Elements and their resources as bytes, between processes that run the same geostreamz."""

import hashlib
import io
import pickle
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd
from pydantic import SecretStr

from geostreamz.connectors.python.push import Push
from geostreamz.contracts.element import Element
from geostreamz.contracts.python_objects import FrameOption
from geostreamz.contracts.secrets import as_written
from geostreamz.geo.fences import packing
from geostreamz.geo.fences.fence_set import FenceSet
from geostreamz.geo.fences.geofences import Geofences
from geostreamz.locations import VARIABLE
from geostreamz.messages import Error, describe
from geostreamz.options import Options
from geostreamz.runtime.plan import PhysicalNode
from geostreamz.steps import Merge

User = tuple[str, str]
"""A step, and its name for a resource."""


def pickled(element: Element) -> bytes:
    """Return an element without the contents of its fences and tables, which travel as versions."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        """A pickler that leaves out the contents of fences and tables."""

        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, Geofences):
                return _no_fences, (value.label,)
            if isinstance(value, FrameOption):
                return FrameOption, (pd.DataFrame(),)
            return super().reducer_override(value)

    file = io.BytesIO()
    try:
        Pickler(file).dump(element)
    except Exception as error:  # noqa: BLE001 - a user's function may hold anything
        raise Error(
            f"it cannot be sent to a worker ({describe(error)}). Have its function open what it needs itself."
        ) from None
    return file.getvalue()


def _no_fences(label: str) -> Geofences:
    return Geofences(label=label)


def outline(node: PhysicalNode) -> PhysicalNode:
    """Return an element's place in its plan, with a stand-in for the element itself."""
    logical = replace(node.logical, element=Push() if node.logical.kind == "input" else Merge())
    return replace(node, logical=logical, operator=None, resources={}, versions={}, plain_options=None)


def has_literal_secret(value: Any) -> bool:
    """Tell whether options hold a secret that is written out, and not named as ``${NAME}``."""
    if isinstance(value, SecretStr):
        return not VARIABLE.fullmatch(as_written(value))
    members = dict(value).values() if isinstance(value, Options | Mapping) else value
    return isinstance(value, Options | Mapping | list | tuple) and any(map(has_literal_secret, members))


class SentVersion(NamedTuple):
    """A version of a resource: one that the worker has, a change to the fences that it has, or a whole one."""

    base: User | None
    """The user whose newest version it is, or is a change to."""
    data: bytes | None

    def read(self, newest: Mapping[User, Any]) -> Any:
        """Return the version, given the newest of each user."""
        if self.base is None:
            return pickle.loads(self.data or b"")
        return packing.unpack(pickle.loads(self.data), newest[self.base]) if self.data else newest[self.base]


class VersionSender:
    """The sender of versions to the workers of one assignment. Each goes once, however many steps use it."""

    def __init__(self) -> None:
        self.first: dict[str, bytes] = {}
        """The versions to begin with, by their digests."""
        self._digests: dict[int, str] = {}
        self._newest: dict[User, Any] = {}

    def begin_with(self, user: User, version: Any) -> str:
        """Add a version to `first`, and return its digest."""
        if id(version) not in self._digests:
            self._digests[id(version)] = digest = hashlib.sha256(data := _pickled_version(version)).hexdigest()
            self.first[digest] = data
        self._newest[user] = version
        return self._digests[id(version)]

    def next(self, user: User, version: Any) -> SentVersion:
        """Return a user's next version, for sending."""
        holder = next((other for other, held in self._newest.items() if held is version), None)
        before, self._newest[user] = self._newest[user], version
        if holder:
            return SentVersion(holder, None)
        if isinstance(version, FenceSet) and isinstance(before, FenceSet):
            return SentVersion(user, pickle.dumps(packing.pack(version, before)))
        return SentVersion(None, _pickled_version(version))


def _pickled_version(version: Any) -> bytes:
    return pickle.dumps(_PackedFences(version) if isinstance(version, FenceSet) else version)


class _PackedFences:
    """A set of fences, which pickles as tables. Their shapes would otherwise be pickled one by one."""

    def __init__(self, fences: FenceSet) -> None:
        self._fences = fences

    def __reduce__(self) -> tuple[Any, ...]:
        return packing.unpack, (packing.pack(self._fences, None), None)
