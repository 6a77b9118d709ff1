"""Pair the rows of two runs by what they mean."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.events.batch import Batch, Integers, as_dates
from geostreamz.events.convert.texts import as_json, as_json_objects
from geostreamz.events.definition import Definition
from geostreamz.steps.incident.rows import is_incident, starts_of

_START = "incident_start"
_NAMES = ("fence", "transition", "pair_id", "edge_id", "stop_id")
_STARTS = ("visit", "window", "trip", "stop", "meeting", "approach", "idle", "gap")
_OF_THE_RULE_OR_OF_PEOPLE = {
    "id",
    "name",
    "openCondition",
    "closeCondition",
    "description",
    "dismissed",
    "assignedTo",
    "note",
}


class Matches(NamedTuple):
    """The rows that two runs do not share."""

    added: Batch
    removed: Batch
    altered: Batch
    """As the new run has them."""
    changes: list[str]
    """What differs in each of those."""


def settled(rows: Batch) -> Batch:
    """Return one row for each incident, with its start, and the last revision of each window."""
    definition = rows.definition
    if is_incident(definition):
        ids = rows["id"].dictionary_encode().indices.to_numpy()
        firsts = np.unique(ids, return_index=True)[1][ids]  # nobody acknowledges in a replay, so all would end urgent
        own = {_START: as_dates(starts_of(rows)[firsts]), "alertType": rows["alertType"].take(firsts)}
        return rows.with_columns(definition.with_fields({_START: "date"}), own).take(_last_of_each(ids))
    if "window_start" in definition:
        return rows.take(_last_of_each(_texts(rows, _key_of(definition)).dictionary_encode().indices.to_numpy()))
    return rows


def matched(old: Batch, new: Batch) -> Matches:
    """Pair rows that are equal, and then those that have the same key. Only the fields that both have count."""
    shared = [name for name in new.definition.fields if name in old.definition]
    key = [name for name in _key_of(new.definition) if name in shared]
    values = [name for name in shared if not _is_incidental(name, new.definition)]
    # Fences with no categories of their own have their file's name for one, and a changed copy has another name.
    for name in [name for name in values if name.endswith("fence_category")]:
        if all(pc.count_distinct(rows[name]).as_py() <= 1 for rows in (old, new)):
            values.remove(name)
    was, now = _pairs(_texts(old, values), _texts(new, values))
    old, new = _without(old, was), _without(new, now)
    was, now = _pairs(_texts(old, key), _texts(new, key)) if key else (was[:0], now[:0])
    before, after = old.take(was), new.take(now)
    changes: list[list[str]] = [[] for _ in now]
    for name in values:
        one, other = (as_json(rows[name], rows.definition[name]) for rows in (before, after))
        for row in pc.indices_nonzero(pc.not_equal(one, other)).to_pylist():
            is_shape = new.definition[name].type == "geometry"
            changes[row].append(
                f"{name} differs" if is_shape else f"{name}: {one[row]} → {other[row]}".replace('"', "")
            )
    return Matches(_without(new, now), _without(old, was), after, list(map("; ".join, changes)))


def _key_of(definition: Definition) -> list[str]:
    """Return the fields that say which thing a row is about."""
    names = list(definition.fields)
    if is_incident(definition):
        return ["trackId", _START]
    if "window_start" in names:
        return names[: names.index("window_start") + 1]
    starts = [name for name in names if name.endswith(tuple(f"{thing}_start" for thing in _STARTS))]
    parts = [definition.track_id, *(name for name in names if name.endswith(_NAMES)), *starts]
    parts += [] if starts else [definition.time]
    return [name for name in dict.fromkeys(parts) if name and not _is_incidental(name, definition)]


def _is_incidental(name: str, definition: Definition) -> bool:
    """Tell whether a field may differ between rows that mean the same: an id that a step made, or a rule's words."""
    if is_incident(definition) and name in _OF_THE_RULE_OR_OF_PEOPLE:
        return True
    if name.endswith("revision") and "window_start" in definition:
        return True
    return name.endswith("_id") and name != definition.track_id and f"{name.removesuffix('id')}start" in definition


def _texts(rows: Batch, names: list[str]) -> pa.Array:
    parts = [
        as_json_objects(((name, part[name]) for name in names), rows.definition.fields, len(part)).cast(
            pa.large_string()
        )
        for part in rows.in_parts(100_000)
    ]
    return pa.concat_arrays([pa.array([], pa.large_string()), *parts])


def _pairs(old: pa.Array, new: pa.Array) -> tuple[Integers, Integers]:
    """Return the places of equal texts. The first of several goes with the first, and so on."""
    codes = pa.concat_arrays([old, new]).dictionary_encode().indices.to_numpy().astype(np.int64)
    sides = [
        own * len(codes) + pd.Series(own).groupby(own).cumcount().to_numpy(np.int64)
        for own in np.split(codes, [len(old)])
    ]
    _, was, now = np.intersect1d(sides[0], sides[1], assume_unique=True, return_indices=True)
    order = np.argsort(now)
    return was[order], now[order]


def _without(rows: Batch, places: Integers) -> Batch:
    return rows.take(np.delete(np.arange(len(rows)), places))


def _last_of_each(codes: Integers) -> Integers:
    return np.sort(len(codes) - 1 - np.unique(codes[::-1], return_index=True)[1])
