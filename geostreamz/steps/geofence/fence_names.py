"""The identity of fences from one version to the next. A visit holds its fence's number, which an edit may change."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.events.batch import Integers
from geostreamz.events.columns import Flags
from geostreamz.events.keys import Hashes, KeyIndex, as_key, mix, stable_hash
from geostreamz.geo.fences.attributes import LIMITS
from geostreamz.geo.fences.fence_set import FenceSet
from geostreamz.steps.base.fences.attributes import attribute_of


class FenceNames:
    """The category and name of each fence that a visit may be to."""

    def __init__(self, categories: pa.Array, names: pa.Array) -> None:
        self.categories, self.names = categories, names

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def keys(self) -> pa.Array:
        """One text for each, which no other pair of category and name gives."""
        lengths = pc.binary_length(self.categories).cast(pa.string())
        return pc.binary_join_element_wise(lengths, self.categories, self.names, "/")

    @cached_property
    def hashes(self) -> Hashes:
        """A hash of each that does not depend on its place."""
        return stable_hash(self.keys)

    def take(self, fences: Integers) -> "FenceNames":
        """Return the names at these places."""
        return FenceNames(self.categories.take(fences), self.names.take(fences))

    def including(self, others: "FenceNames") -> tuple["FenceNames", Integers]:
        """Return these names, then any of `others` that are new, and the place of each of `others`."""
        index = KeyIndex()
        index.add(self.keys)
        places = index.add(others.keys)
        found, first = np.unique(places, return_index=True)
        new = others.take(first[found >= len(self)])
        categories = pa.concat_arrays([self.categories, new.categories])
        return FenceNames(categories, pa.concat_arrays([self.names, new.names])), places

    def followed_by(self, fences: FenceSet) -> tuple["FenceNames", Integers]:
        """Return the names of a new version, and the place among these of each. A new one's is past the end."""
        others, shared = FenceNames(fences.categories, fences.names), min(len(self), len(fences))
        # An edit leaves most names where they were, counted from one end or the other.
        head = self._agreeing(others, slice(shared), slice(shared)).argmin()
        left = shared - head
        tail = self._agreeing(others, slice(len(self) - left, None), slice(len(others) - left, None), -1).argmin()
        own, theirs = np.arange(head, len(self) - tail), others.take(np.arange(head, len(others) - tail))
        middle = np.append(own, len(self)).take(self.take(own).including(theirs)[1], mode="clip")
        others.hashes = np.concatenate([self.hashes[:head], theirs.hashes, self.hashes[len(self) - tail :]])
        return others, np.concatenate([np.arange(head), middle, np.arange(len(self) - tail, len(self))])

    def _agreeing(self, others: "FenceNames", own: slice, theirs: slice, step: int = 1) -> Flags:
        same = pc.and_(
            pc.equal(self.names[own], others.names[theirs]), pc.equal(self.categories[own], others.categories[theirs])
        )
        return np.append(np.asarray(same, bool)[::step], False)


def fingerprints(fences: FenceSet, matched: Iterable[str]) -> Integers:
    """Return a column for each fence that stays the same while its shape, its limits and these attributes do."""
    marks = np.zeros((2, len(fences)), np.int64)
    marks[0] = np.fromiter(map(id, fences.shapes.tolist()), np.int64, len(fences))
    for name in (*(name for name in fences.attribute_names if name.casefold() in LIMITS), *matched):
        if (column := attribute_of(fences, name)).null_count < len(column):
            hashes = mix(stable_hash(as_key(column).fill_null("")) ^ stable_hash(pa.array([name])))
            marks[1] ^= hashes.view(np.int64) * np.asarray(column.is_valid())
    return marks
