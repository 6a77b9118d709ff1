"""The edits that a GeofenceEditor makes to a collection, and their undoing."""

import itertools
from collections import deque
from typing import Any, NamedTuple

import pyarrow.compute as pc

import geostreamz as gs
from geostreamz_widgets.editors.geofence import fence_shapes
from geostreamz_widgets.map.mercator import WGS84

_MOST_UNDONE = 100


class FenceKey(NamedTuple):
    """The category and the name that identify a fence."""

    category: str
    name: str


def position_of(version: Any, key: FenceKey | None) -> int | None:
    """Return where a fence is in a version of a collection."""
    if key is None:
        return None
    same = pc.and_(pc.equal(version.names, key.name), pc.equal(version.categories, key.category))
    return next(iter(pc.indices_nonzero(same).to_pylist()), None)


class FenceEdits:
    """The edits to a collection, with their undoing. Each makes one version, and touches only the fences it names."""

    def __init__(self, fences: gs.Geofences) -> None:
        self.fences = fences
        # What was done, and for each fence that it touched, the fence before and its key afterwards.
        self._done: deque[tuple[str, list[tuple[Any, FenceKey | None]]]] = deque(maxlen=_MOST_UNDONE)

    @property
    def latest(self) -> str | None:
        """What `undo` would take back."""
        return next((label for label, _ in reversed(self._done.copy())), None)

    def draw(self, shape: dict[str, Any]) -> FenceKey:
        """Add a `circle` or some `polygons` under a new name."""
        with self.fences.editing():
            names = (f"fence {number}" for number in itertools.count(1))
            taken = set(self.fences.current().names.to_pylist())
            key = FenceKey(self.fences.label, next(name for name in names if name not in taken))
            if "circle" in shape:
                self.fences.add_circle(key.name, *shape["circle"], category=key.category, crs=WGS84)
            else:
                self.fences.add(key.name, fence_shapes.drawn(shape["polygons"]), category=key.category, crs=WGS84)
        self._done.append((f"drawing {key.name}", [(None, key)]))
        return key

    def reshape(self, key: FenceKey, shape: dict[str, Any]) -> None:
        """Give a fence a new `circle` or new `polygons`."""
        old, crs = self._fence(key), self.fences.crs
        if "circle" in shape:
            self.fences.change(key.name, category=key.category, circle=shape["circle"], crs=WGS84)
        else:
            new = fence_shapes.reshaped(shape["polygons"], old.shape, crs)
            self.fences.change(key.name, new, category=key.category, crs=crs)
        self._done.append((f"reshaping {key.name}", [(old, key)]))

    def rename(self, key: FenceKey, new: FenceKey) -> None:
        """Give a fence another name or category."""
        old = self._fence(key)
        if new != key:
            self.fences.change(key.name, category=key.category, new_name=new.name, new_category=new.category)
            self._done.append((f"renaming {key.name}", [(old, new)]))

    def limit(self, key: FenceKey, limit: str, time: str | None) -> None:
        """Set a fence's ``active_from`` or ``active_until``. None is no limit."""
        old = self._fence(key)
        self.fences.change(key.name, category=key.category, attributes={limit: time})
        self._done.append((f"timing {key.name}", [(old, key)]))

    def delete(self, key: FenceKey) -> None:
        """Remove a fence."""
        old = self._fence(key)
        self.fences.remove(key.name, category=key.category)
        self._done.append((f"deleting {key.name}", [(old, None)]))

    def take_in(self, others: gs.Geofences) -> int:
        """Add other fences. Return how many of them replaced one of the same category and name."""
        with self.fences.editing():
            present = {FenceKey(fence.category, fence.name): fence for fence in self.fences}
            touched: list[tuple[Any, FenceKey | None]] = []
            for fence in others:
                self._add(fence, others.crs)
                key = FenceKey(fence.category, fence.name)
                touched.append((present.get(key), key))
        self._done.append((f"importing {others.label}", touched))
        return sum(old is not None for old, _ in touched)

    def undo(self) -> FenceKey | None:
        """Take back the latest edit. Return the fence that it restored, if just one."""
        if not self._done:
            return None
        _, touched = self._done.pop()
        with self.fences.editing():
            for old, key in reversed(touched):
                if key is None:
                    if position_of(self.fences.current(), FenceKey(old.category, old.name)) is not None:
                        raise gs.Error(f"there is another fence called {old.name!r} by now.")
                elif old is None:
                    self.fences.remove(key.name, category=key.category)
                    continue
                elif key != (old.category, old.name):
                    self.fences.change(key.name, category=key.category, new_name=old.name, new_category=old.category)
                    continue
                self._add(old, self.fences.crs)
        old = touched[0][0] if len(touched) == 1 else None
        return FenceKey(old.category, old.name) if old else None

    def _add(self, fence: Any, crs: str) -> None:
        # A null says nothing of an attribute's type, and is what a fence has without it.
        attributes = {name: value for name, value in fence.attributes.items() if value is not None}
        if fence.circle:
            self.fences.add_circle(fence.name, *fence.circle, category=fence.category, crs=WGS84, attributes=attributes)
        else:
            self.fences.add(fence.name, fence.shape, category=fence.category, crs=crs, attributes=attributes)

    def _fence(self, key: FenceKey) -> Any:
        version = self.fences.current()
        if (position := position_of(version, key)) is None:
            raise gs.Error(f"there is no fence {key.name!r} any more.")
        return version[position]
