"""Incidents as events, with the fields of GeoEvent's built-in definition."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.events.batch import NO_TIME, Batch, Integers, as_dates
from geostreamz.events.columns import joined
from geostreamz.events.convert.texts import as_text
from geostreamz.events.definition import Definition
from geostreamz.events.ids import uuid_texts
from geostreamz.events.keys import Hashes, as_key
from geostreamz.expressions.functions.geometry import position_field, positions

INCIDENT = Definition(
    "incident",
    fields={
        **dict.fromkeys(("id", "name", "type", "status", "alertType"), "string"),
        **dict.fromkeys(("openCondition", "closeCondition", "description"), "string"),
        "timestamp": "date",
        **dict.fromkeys(("definitionName", "definitionOwner", "trackId"), "string"),
        "geometry": "geometry",
        "duration": "long",
        "dismissed": "boolean",
        "assignedTo": "string",
        "note": "string",
    },
    track_id="trackId",
    time="timestamp",
    geometry="geometry",
)
"""The built-in definition. A step gives ``geometry`` the shape and CRS of its events."""

STARTED, ONGOING, ENDED, EXPIRED, RESET, REMOVED = range(6)
_STATUSES = pa.array(["Started", "Ongoing", *["Ended"] * 4])
_DESCRIPTIONS = pa.array(
    ["Started after ", "Ongoing for ", "Ended after "]
    + [f"Ended by {cause} after " for cause in ("expiry", "a reset", "a removal")]
)
_PAST_THE_END = 100  # of a date's text


@dataclass(frozen=True)
class Incidents:
    """A run of events, each with the stage that its incident is at, and that incident's place in `ids` and `starts`."""

    events: Batch
    stages: Integers
    of_rows: Integers
    ids: Hashes
    starts: Integers

    def merged(self, other: "Incidents") -> "Incidents":
        """Return the rows of both in their one order, which costs far less now than once they have all their fields."""
        events = Batch.concat([self.events, other.events])
        order = events.order()
        return Incidents(
            events.take(order),
            np.append(self.stages, other.stages)[order],
            np.append(self.of_rows, other.of_rows + len(self.ids))[order],
            np.append(self.ids, other.ids),
            np.append(self.starts, other.starts),
        )


class IncidentRows:
    """The builder of the incident step's output. `fixed` holds the fields that are the same in every row."""

    def __init__(self, source: Definition, key: tuple[str, ...], fixed: dict[str, str], *, keep_source: bool) -> None:
        self._key = key
        self._fixed = {name: pa.scalar(value) for name, value in {**fixed, "dismissed": False}.items()}
        self._kept = {_free_name(name, source): name for name in source.fields if keep_source}
        fields = {**INCIDENT.fields, **{new: source[old] for new, old in self._kept.items()}}
        if source.geometry:
            fields["geometry"] = position_field(source)
        self.definition = INCIDENT.copy(fields=fields, geometry="geometry" if source.geometry else None)

    def make(self, incidents: Incidents) -> Batch:
        """Return a row for each event."""
        events, starts, count = incidents.events, incidents.starts[incidents.of_rows], len(incidents.events)
        # A live input's own times may run behind the clock that stamps an expiry.
        milliseconds, timeless = np.maximum(events.time - starts, 0) // 1000, starts == NO_TIME
        which, stage = pa.array(incidents.of_rows), pa.array(incidents.stages)
        keys = [as_key(events[name]) for name in self._key]
        columns = {
            **{name: pa.repeat(value, count) for name, value in self._fixed.items()},
            **{new: events[old] for new, old in self._kept.items()},
            "id": uuid_texts(incidents.ids).take(which),
            "status": _STATUSES.take(stage),
            "description": _descriptions(incidents, milliseconds // 1000),
            "timestamp": as_dates(events.time),
            "trackId": pc.binary_join_element_wise(*keys, "/") if len(keys) > 1 else keys[0],
            "duration": pa.array(milliseconds, mask=timeless),
        }
        if self.definition.geometry:
            columns["geometry"] = positions(events)
        schema = self.definition.arrow_schema
        arrays = [columns[field.name] if field.name in columns else pa.nulls(count, field.type) for field in schema]
        return Batch(self.definition, pa.record_batch(arrays, schema=schema), events.stamps, events.end)


def is_incident(definition: Definition) -> bool:
    """Tell whether rows are those of an incident step, with the fields that say which incident and when."""
    needed = ("id", "name", "status", "alertType", "trackId", "duration")
    return definition.time == "timestamp" and all(name in definition for name in needed)


def starts_of(rows: Batch) -> Integers:
    """Return when the incident of each row began, to a millisecond."""
    return np.where(rows.time == NO_TIME, NO_TIME, rows.time - rows["duration"].fill_null(0).to_numpy() * 1000)


def _descriptions(incidents: Incidents, seconds: Integers) -> pa.Array:
    """Return texts such as "Ended after 60 s, since 2020-06-30T00:00:00Z.", or null where there is no start."""
    # Each distinct beginning and ending is written once. Taking them in turn is twice as fast as a join.
    kinds = pa.array(seconds * len(_DESCRIPTIONS) + incidents.stages).dictionary_encode()
    lengths, stages = np.divmod(kinds.dictionary.to_numpy(), len(_DESCRIPTIONS))
    beginnings = joined(_DESCRIPTIONS.take(stages), pa.array(lengths).cast(pa.string()), " s, since ")
    endings = pc.binary_replace_slice(as_text(as_dates(incidents.starts)), _PAST_THE_END, _PAST_THE_END, ".")
    turns = np.column_stack([kinds.indices.to_numpy(), incidents.of_rows + len(beginnings)]).ravel()
    _, offsets, text = pa.concat_arrays([beginnings, endings]).take(turns).buffers()
    cuts = pa.py_buffer(np.frombuffer(offsets, np.int32, len(turns) + 1)[::2].copy())
    valid = endings.is_valid().take(incidents.of_rows).buffers()[1] if endings.null_count else None
    return pa.StringArray.from_buffers(len(seconds), cuts, text, valid)


def _free_name(name: str, source: Definition) -> str:
    new = name
    while new in INCIDENT or (new != name and new in source):
        new = f"source_{new}"
    return new
