"""What a step remembers of its incidents for the people who work them."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.contracts.step import Snapshot
from geostreamz.events.batch import Batch, as_microseconds
from geostreamz.events.columns import Flags
from geostreamz.events.definition import Definition
from geostreamz.resources.actions import Action
from geostreamz.steps.base.last_rows import conformed

MOST_ENDED = 1_000
"""How many incidents can still be worked after they have ended."""


class Handling(NamedTuple):
    """The work that has been done on one incident."""

    key: str
    action: str = ""
    """The id of the last one, which a restart may bring again."""
    acknowledged: bool = False
    assignee: str | None = None
    note: str | None = None
    escalated: bool = False

    def after(self, action: Action) -> "Handling":
        """Return it with one more action done."""
        return self._replace(
            action=action.id,
            acknowledged=self.acknowledged or action.acknowledges,
            assignee=self.assignee if action.assignee is None else action.assignee or None,
            note=self.note if action.note is None else action.note or None,
        )


class Escalation(NamedTuple):
    """The timer of an incident that has yet to escalate."""

    key: str
    due: int


_UNTOUCHED = Handling("")
_TEXT, _FLAG = pa.string(), pa.bool_()
_HANDLED = pa.schema(zip(("id", *Handling._fields), (_TEXT, _TEXT, _TEXT, _FLAG, _TEXT, _TEXT, _FLAG), strict=True))
_WAITING = pa.schema({"id": _TEXT, "key": _TEXT, "due": pa.int64()})


class Worklist:
    """The handling and the timers of incidents by their ids, and the last rows of those that have ended lately."""

    def __init__(self, definition: Definition) -> None:
        self.handled: dict[str, Handling] = {}
        self.waiting: dict[str, Escalation] = {}
        """In the order in which they are due."""
        self._definition = definition
        self._ended: list[tuple[pa.RecordBatch, pa.Array]] = []
        self._ended_count, self._most_handled = 0, MOST_ENDED

    @property
    def room(self) -> int:
        """How many ended incidents it keeps. Those that end as they start are kept until they have escalated."""
        return max(MOST_ENDED, len(self.waiting))

    def filled(self, rows: Batch) -> Batch:
        """Return incidents' rows with what has been done about each."""
        if not self.handled or not len(rows):
            return rows
        ids = rows["id"].dictionary_encode()
        known = [self.handled.get(incident, _UNTOUCHED) for incident in ids.dictionary.to_pylist()]
        own = {
            name: pa.array(values, _HANDLED.field(name).type).take(ids.indices)
            for name, values in zip(Handling._fields, zip(*known, strict=True), strict=True)
        }
        columns = {"dismissed": own["acknowledged"], "assignedTo": own["assignee"], "note": own["note"]}
        columns["alertType"] = pc.if_else(own["escalated"], "Urgent", rows["alertType"])
        return rows.with_columns(self._definition, columns)

    def keep_ended(self, rows: pa.RecordBatch, keys: pa.Array) -> None:
        """Keep the last rows of incidents, and forget those that ended long before."""
        self._ended.append((rows, keys))
        self._ended_count += len(rows)
        if self._ended_count > 2 * self.room:
            rows, keys = self.ended()
            self._ended, self._ended_count = [(rows.take(np.arange(len(rows))), keys)], len(rows)

    def forget_handling(self, open_ids: Callable[[], pa.Array]) -> None:
        """Let go of the handling of incidents that are neither open nor kept, once there may be many."""
        if len(self.handled) > self._most_handled:
            kept = {*open_ids().to_pylist(), *self.ended()[0]["id"].to_pylist()}
            self.handled = {incident: own for incident, own in self.handled.items() if incident in kept}
            self._most_handled = MOST_ENDED + 2 * len(self.handled)

    def ended(self) -> tuple[pa.RecordBatch, pa.Array]:
        """Return the last rows of the incidents that ended lately, oldest first, and their keys."""
        if len(self._ended) != 1:
            rows = pa.concat_batches([self._definition.no_rows, *(rows for rows, _ in self._ended)])
            self._ended = [(rows, pa.concat_arrays([pa.array([], _TEXT), *(keys for _, keys in self._ended)]))]
        rows, keys = self._ended[0]
        return rows[-self.room :], keys[-self.room :]

    def snapshot(self, chosen: Callable[[pa.Array], Flags]) -> Snapshot:
        """Return all that it has of the keys that are `chosen`."""
        rows, keys = self.ended()
        tables = {
            "handled": _table(self.handled, _HANDLED),
            "waiting": _table(self.waiting, _WAITING),
            "ended_keys": pa.table({"key": keys}),
        }
        marks = {name: pa.array(chosen(table["key"].combine_chunks()), _FLAG) for name, table in tables.items()}
        own = {name: table.filter(marks[name]) for name, table in tables.items()}
        return own | {"ended": pa.table(rows).filter(marks["ended_keys"])}

    def restore(self, snapshot: Snapshot) -> None:
        """Add what `snapshot` gave, if this has it."""
        if "handled" not in snapshot:
            return
        self.handled |= {row.pop("id"): Handling(**row) for row in snapshot["handled"].to_pylist()}
        self.waiting |= {row.pop("id"): Escalation(**row) for row in snapshot["waiting"].to_pylist()}
        self.waiting = dict(sorted(self.waiting.items(), key=lambda pair: pair[1].due))
        (rows, keys), more = self.ended(), conformed(snapshot["ended"], self._definition.arrow_schema)
        is_merge = len(rows) > 0
        rows, keys = pa.concat_batches([rows, more]), pa.concat_arrays([keys, *snapshot["ended_keys"]["key"].chunks])
        order = np.argsort(as_microseconds(rows["timestamp"]), kind="stable") if is_merge else np.arange(len(rows))
        self._ended, self._ended_count = [(rows.take(order), keys.take(order))], len(rows)


def _table(by_id: Mapping[str, Handling | Escalation], schema: pa.Schema) -> pa.Table:
    rows = [(incident, *own) for incident, own in by_id.items()]
    return pa.table(list(map(list, zip(*rows, strict=True))) or [[]] * len(schema), schema=schema)
