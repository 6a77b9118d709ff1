"""The edits that a GeofenceEditor makes to a collection, and their undoing."""

import contextlib
import itertools
import math
import re
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

import geostreamz as gs
from geostreamz.extension import parse_height
from geostreamz_widgets.editors.geofence import fence_shapes
from geostreamz_widgets.map.mercator import WGS84

_MOST_UNDONE = 100
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?")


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
    """The edits to a collection. Each makes one version, and its undoing takes back only what it changed."""

    def __init__(self, fences: gs.Geofences) -> None:
        self.fences = fences
        # What was done, and the function that takes it back and returns the fence to select.
        self._done: deque[tuple[str, Callable[[], FenceKey | None]]] = deque(maxlen=_MOST_UNDONE)
        self._renamed: dict[FenceKey, FenceKey] = {}

    @property
    def latest(self) -> str | None:
        """What `undo` would take back."""
        return next((label for label, _ in reversed(self._done.copy())), None)

    def present(self, key: FenceKey) -> FenceKey:
        """Return a fence's key as it is now. A drag may have begun before the browser heard of its new name."""
        return key if position_of(self.fences.current(), key) is not None else self._renamed.get(key, key)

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
        self._done.append((f"drawing {key.name}", partial(self.fences.remove, key.name, category=key.category)))
        return key

    def reshape(self, key: FenceKey, shape: dict[str, Any]) -> None:
        """Give a fence a new `circle` or new `polygons`."""
        old, crs = self._fence(key), self.fences.crs
        if "circle" in shape:
            self._change(key, circle=shape["circle"], crs=WGS84)
        else:
            self._change(key, shape=fence_shapes.reshaped(shape["polygons"], old.shape, crs), crs=crs)
        before = {"circle": tuple(old.circle), "crs": WGS84} if old.circle else {"shape": old.shape, "crs": crs}
        self._done.append((f"reshaping {key.name}", partial(self._change, key, **before)))

    def rename(self, key: FenceKey, new: FenceKey) -> None:
        """Give a fence another name or category."""
        self._fence(key)
        if new != key:
            self._change(key, new_name=new.name, new_category=new.category)
            self._renamed = {old: new for old, now in self._renamed.items() if now == key} | {key: new}
            undo = partial(self._change, new, new_name=key.name, new_category=key.category)
            self._done.append((f"renaming {key.name}", undo))

    def set_attribute(self, key: FenceKey, name: str, text: str) -> None:
        """Set one attribute of a fence, to a value of the type that the others have. A blank is none."""
        old, version = self._fence(key), self.fences.current()
        others = version.attribute(name).drop_null() if name in version.attribute_names else pa.nulls(0)
        self._change(key, attributes={name: _typed(text, others) if text else None})
        undo = partial(self._change, key, attributes={name: old.attributes.get(name)})
        self._done.append((f"setting {name} of {key.name}", undo))

    def set_limit(self, key: FenceKey, name: str, text: str, own_zone: str) -> None:
        """Set a time or a height. Hours with no zone get that of other fences, or else the user's own."""
        old, version, values = self._fence(key), self.fences.current(), {name: text or None}
        if name in ("floor", "ceiling") and math.isnan(parse_height(name, text)[0]):
            raise gs.Error(f"write the {name} with its unit, such as 120m or 400ft.")
        if name == "hours" and text and not old.attributes.get("timezone"):
            zones = version.attribute("timezone").drop_null() if "timezone" in version.attribute_names else pa.nulls(0)
            values["timezone"] = zones[0].as_py() if len(zones) else own_zone
        self._change(key, attributes=values)
        undo = partial(self._change, key, attributes={limit: old.attributes.get(limit) for limit in values})
        self._done.append(
            (f"timing {key.name}" if name.startswith("active") else f"setting {name} of {key.name}", undo)
        )

    def delete(self, key: FenceKey) -> None:
        """Remove a fence."""
        old = self._fence(key)
        self.fences.remove(key.name, category=key.category)

        def undo() -> FenceKey:
            if position_of(self.fences.current(), key) is not None:
                raise gs.Error(f"there is another fence called {old.name!r} by now.")
            self._add(old, self.fences.crs)
            return key

        self._done.append((f"deleting {key.name}", undo))

    def take_in(self, others: gs.Geofences) -> int:
        """Add other fences. Return how many replaced one of the same key. The first to come keep their own CRS."""
        present = {FenceKey(fence.category, fence.name): fence for fence in self.fences}
        keys = [FenceKey(fence.category, fence.name) for fence in others]
        if present:
            with self.fences.editing():
                for fence in others:
                    self._add(fence, others.crs)
        else:
            self.fences.replace(others)
            self.fences.origin = others.origin

        def undo() -> None:
            for key in keys:
                if key in present:
                    self._add(present[key], self.fences.crs)
                else:
                    self.fences.remove(key.name, category=key.category)

        self._done.append((f"importing {others.label}", undo))
        return len(present.keys() & keys)

    def replace(self, others: gs.Geofences) -> None:
        """Make the fences those of a draft."""
        before = gs.Geofences(self.fences.current())
        self.fences.replace(others)
        self._done.append(("restoring the draft", partial(self.fences.replace, before)))

    def undo(self) -> FenceKey | None:
        """Take back the latest edit. Return the fence that it restored, if just one."""
        with self.fences.editing():
            return self._done.pop()[1]() if self._done else None

    def _change(self, key: FenceKey, **changes: Any) -> FenceKey:
        self.fences.change(key.name, category=key.category, **changes)
        return FenceKey(changes.get("new_category", key.category), changes.get("new_name", key.name))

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


def _typed(text: str, others: pa.Array) -> Any:
    """Return a text as a value like an attribute's others. If it cannot be one, the collection refuses it."""
    if len(others) and not (pa.types.is_integer(others.type) or pa.types.is_floating(others.type)):
        for kind in (others.type, *[pa.timestamp("us")] * pa.types.is_timestamp(others.type)):
            with contextlib.suppress(pa.ArrowException):
                return pa.array([text]).cast(kind)[0].as_py()
    elif _NUMBER.fullmatch(text):
        return float(text) if "." in text else int(text)
    return text
