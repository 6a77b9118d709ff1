"""Meetings and partings as events."""

import numpy as np
import pyarrow as pa

from geostreamz.events.batch import NO_TIME, Batch, Floats, Integers, as_dates
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.steps.base.checks import with_new_fields
from geostreamz.steps.base.ids import id_texts

ONE, OTHER, START, PAIR, ID = range(5)
"""The rows of an array of meetings. `ONE` and `OTHER` are the slots of the two tracks."""
MOVED, FIRST_SEEN, STALE, RESET, STAYED, REMOVED = range(6)

_CAUSES = pa.array(["moved", "first_seen", "stale", "reset", "stayed", "removed"])
_TRANSITIONS = pa.array(["part", "meet"])
_NEW_FIELDS = {
    "apart_m": "double",
    "transition": "string",
    "cause": "string",
    "pair_id": "string",
    "meeting_id": "string",
    "meeting_start": "date",
    "meeting_seconds": "double",
    "other_age_seconds": "double",
}


class MeetingRows:
    """Makes the step's output."""

    def __init__(self, source: Definition, prefix: str) -> None:
        kinds = {"other_id": source[str(source.track_id)].type, **_NEW_FIELDS}
        self._new = {prefix + name: Field(kind) for name, kind in kinds.items()}
        self.definition = with_new_fields(source, self._new, "Set a prefix, such as prefix='near_'.")

    def make(
        self,
        events: Batch,
        others: pa.Array,
        meetings: Integers,
        metres: Floats,
        other_times: Integers,
        meets: Integers,
        causes: Integers,
    ) -> Batch:
        """Return a row for each of `events`, in the order given."""
        # A live feed's own times may run behind the clock that stamps a timer's row.
        seconds = np.maximum(events.time - meetings[START], 0) / 1e6
        columns = [
            others,
            pa.array(metres),
            _TRANSITIONS.take(meets),
            _CAUSES.take(causes),
            id_texts("p", meetings[PAIR]),
            id_texts("m", meetings[ID]),
            as_dates(meetings[START]),
            pa.array(seconds, mask=meetings[START] == NO_TIME),
            pa.array(np.maximum(events.time - other_times, 0) / 1e6, mask=other_times == NO_TIME),
        ]
        return events.with_columns(self.definition, dict(zip(self._new, columns, strict=True)))
