"""The attributes of fences that a step adds to events, or matches them by."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from geostreamz.events.batch import Batch, Integers
from geostreamz.events.convert.values import convert, field_for
from geostreamz.events.definition import Definition
from geostreamz.events.field import NUMBER_TYPES, Field
from geostreamz.events.keys import KeyIndex
from geostreamz.geo.fences.fence_set import FenceSet
from geostreamz.messages import about
from geostreamz.steps.base.grouping import comparable_keys


def attribute_of(fences: FenceSet, name: str) -> pa.Array:
    """Return an attribute, or else the names or the categories. An edit may remove the last fence that had it."""
    if name in fences.attribute_names:
        return fences.attribute(name)
    return {"name": fences.names, "category": fences.categories}.get(name, pa.nulls(len(fences), pa.string()))


class AddedAttributes:
    """The fields that the option ``attributes`` adds, each called ``PREFIX_ATTRIBUTE``."""

    def __init__(self, names: Sequence[str], prefix: str, fences: FenceSet | Definition) -> None:
        self._names = {f"{prefix}_{name}": name for name in names}
        with about("attributes"):
            self.fields: dict[str, Field] = {
                new: field_for(fences.attribute(name).type if isinstance(fences, FenceSet) else fences[name].arrow_type)
                for new, name in self._names.items()
            }

    def values(self, fences: FenceSet) -> dict[str, pa.Array]:
        """Return each field's value for every fence."""
        return {new: convert(attribute_of(fences, name), self.fields[new])[0] for new, name in self._names.items()}


class Owners:
    """A number for each value of the attributes that ``match`` names. An empty one is -1, and matches nothing."""

    def __init__(self, fences: FenceSet, match: Mapping[str, str], source: Definition) -> None:
        columns, self._fields, self._index = [attribute_of(fences, name) for name in match], match.values(), KeyIndex()
        self._numeric = [
            not {field_for(column.type).type, source.at(name).type}.isdisjoint(NUMBER_TYPES)
            for column, name in zip(columns, self._fields, strict=True)
        ]
        keys = comparable_keys(columns, self._numeric)
        self.of_fences = np.full(len(fences), -1)
        self.of_fences[np.asarray(keys.is_valid())] = self._index.add(keys.drop_null())

    def of(self, events: Batch) -> Integers:
        """Return each event's number, or -1 if it has no fences."""
        keys = comparable_keys([events[name] for name in self._fields], self._numeric)
        if not keys.null_count:
            return self._index.find(keys)
        return np.where(np.asarray(keys.is_valid()), self._index.find(keys.fill_null("")), -1)
