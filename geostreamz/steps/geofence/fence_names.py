"""Transitions as events, and the ids of visits."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from geostreamz.events.batch import NO_TIME, Batch, Integers, as_dates
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.events.keys import KeyIndex, mix, stable_hash
from geostreamz.steps.base.checks import with_new_fields
from geostreamz.steps.base.ids import id_texts
from geostreamz.steps.geofence.visits import FENCE, ID, LEFT, START

MOVED, FIRST_SEEN, FENCE_CHANGED, EXPIRED, RESET, REMOVED = range(6)
_CAUSES = pa.array(["moved", "first_seen", "fence_changed", "expired", "reset", "removed", None])
EXIT, CROSS, ENTER, DWELL = range(4)
"""In the order in which one position gives them."""
_TRANSITIONS = pa.array(["exit", "cross", "enter", "dwell"])
_DIRECTIONS = pa.array(["left_to_right", None, "right_to_left"])
_FEW = 100
_NEW_FIELDS = {
    "fence": "string",
    "fence_category": "string",
    "transition": "string",
    "cause": "string",
    "visit_id": "string",
    "visit_start": "date",
    "visit_seconds": "double",
}


@dataclass(frozen=True)
class FenceNames:
    """The category and name of each fence that a visit may be to."""

    categories: pa.Array
    names: pa.Array

    @cached_property
    def keys(self) -> pa.Array:
        """One text for each, which no other pair of category and name gives."""
        lengths = pc.binary_length(self.categories).cast(pa.string())
        return pc.binary_join_element_wise(lengths, self.categories, self.names, "/")

    @cached_property
    def _hashes(self) -> NDArray[np.uint64]:
        return stable_hash(self.keys)

    def hashes(self, fences: Integers) -> NDArray[np.uint64]:
        """Return a hash of each of these that does not depend on its place."""
        few = "_hashes" not in self.__dict__ and len(fences) * _FEW < len(self.names)
        return stable_hash(self.take(fences).keys) if few else self._hashes[fences]

    def places_of(self, others: "FenceNames") -> Integers:
        """Return the place among these of each of `others`. One that is new has a place past the end."""
        shared = min(len(self.names), len(others.names))
        head = self._agreeing(others, slice(shared), slice(shared)).argmin()
        left = shared - head
        tail = self._agreeing(
            others, slice(len(self.names) - left, None), slice(len(others.names) - left, None), -1
        ).argmin()
        # An edit leaves most names where they were, counted from one end or the other.
        own, theirs = (np.arange(head, len(each.names) - tail) for each in (self, others))
        middle = np.append(own, len(self.names)).take(self.take(own).including(others.take(theirs))[1], mode="clip")
        return np.concatenate([np.arange(head), middle, np.arange(len(self.names) - tail, len(self.names))])

    def _agreeing(self, others: "FenceNames", own: slice, theirs: slice, step: int = 1) -> NDArray[np.bool_]:
        same = pc.and_(
            pc.equal(self.names[own], others.names[theirs]), pc.equal(self.categories[own], others.categories[theirs])
        )
        return np.append(np.asarray(same, bool)[::step], False)

    def take(self, fences: Integers) -> "FenceNames":
        """Return the names at these places."""
        return FenceNames(self.categories.take(fences), self.names.take(fences))

    def including(self, others: "FenceNames") -> tuple["FenceNames", Integers]:
        """Return these names, then any of `others` that are new, and the place of each of `others`."""
        index = KeyIndex()
        index.add(self.keys)
        places = index.add(others.keys)
        found, first = np.unique(places, return_index=True)
        new = others.take(first[found >= len(self.names)])
        categories = pa.concat_arrays([self.categories, new.categories])
        return FenceNames(categories, pa.concat_arrays([self.names, new.names])), places


def visit_ids(tracks: Integers, fence_hashes: NDArray[np.uint64], starts: Integers, numbers: Integers) -> Integers:
    """Return an id for each visit, from the hashes of the `tracks`.

    `numbers` counts a track's visits, which may begin at one instant.
    """
    hashes = tracks.view(np.uint64)
    for part in (fence_hashes, starts.view(np.uint64), numbers.view(np.uint64)):
        hashes = mix(hashes ^ part)
    return hashes.view(np.int64)


class Changes(NamedTuple):
    """Transitions that are yet to be made into rows. Each array has an entry, or a column, for each."""

    kinds: Integers
    rows: Integers
    visits: Integers
    causes: Integers
    """-1 stands for none."""
    directions: Integers

    @classmethod
    def of(
        cls, kind: int, rows: Integers, visits: Integers, causes: Integers | int, directions: Integers | int = 0
    ) -> "Changes":
        """Return transitions of one kind."""
        return cls(np.full(len(rows), kind), rows, visits, np.full(len(rows), causes), np.full(len(rows), directions))


class TransitionRows:
    """Makes the step's output."""

    def __init__(self, source: Definition, prefix: str, wanted: Sequence[str]) -> None:
        kinds = _NEW_FIELDS | ({"direction": "string"} if "cross" in wanted else {})
        new = {prefix + name: Field(kind) for name, kind in kinds.items()}
        self.definition = with_new_fields(source, new, "Set a prefix, such as prefix='zone_'.")
        self.tie_breakers = [prefix + "transition"]
        """Orders what timers give for one track at one time: a dwell comes before an exit."""
        self._names = list(new)
        self._wanted = np.isin(_TRANSITIONS.to_pylist(), wanted)

    def make(self, events: Batch, several: Sequence[Changes], names: FenceNames, *, unasked: bool = False) -> Batch:
        """Return the transitions by row, then by kind, then in the fences' order. `unasked` keeps every kind."""
        changes = Changes(*(np.concatenate(parts, axis=-1) for parts in zip(*several, strict=True)))
        order = np.argsort(changes.rows << 34 | changes.kinds << 32 | changes.visits[FENCE])
        if not unasked:
            order = order[self._wanted[changes.kinds[order]]]
        events, visits = events.take(changes.rows[order]), changes.visits.take(order, axis=1)
        timeless = visits[START] == NO_TIME
        # A live feed's own times may run behind the clock that stamps a fence edit.
        seconds = np.maximum(np.minimum(events.time, visits[LEFT]) - visits[START], 0) / 1e6
        fences = pa.array(visits[FENCE])
        columns = [
            names.names.take(fences),
            names.categories.take(fences),
            _TRANSITIONS.take(changes.kinds[order]),
            _CAUSES.take(changes.causes[order] % len(_CAUSES)),
            id_texts("v", visits[ID]),
            as_dates(visits[START]),
            pa.array(seconds, mask=timeless),
        ]
        if len(self._names) > len(columns):
            columns.append(_DIRECTIONS.take(changes.directions[order] + 1))
        return events.with_columns(self.definition, dict(zip(self._names, columns, strict=True)))
