"""Join two flows on a key."""

from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.contracts.durations import Duration, microseconds
from geostreamz.contracts.element import LATE, OUT
from geostreamz.contracts.python_objects import Names
from geostreamz.contracts.step import Emitter, Keys, Operator, Snapshot, Step
from geostreamz.events.batch import NO_TIME, RECEIVED, TIME, Batch, Integers, column_at
from geostreamz.events.columns import flags, plain
from geostreamz.events.definition import Definition
from geostreamz.events.field import NUMBER_TYPES, field_at
from geostreamz.events.problems import Problems
from geostreamz.messages import Error, about
from geostreamz.options import Holds
from geostreamz.steps.base import track_times
from geostreamz.steps.base.checks import single_valued, timed, with_new_fields
from geostreamz.steps.base.expiry import Expiry, lifetime
from geostreamz.steps.base.grouping import Grouped, comparable_keys
from geostreamz.steps.base.last_rows import LastRows, conformed
from geostreamz.steps.base.partitioning import CustomPartitioning

LEFT, RIGHT = SIDES = ("left", "right")
_ENTRY = Definition(fields={"key": "string", "side": "long", "row": "long"})


class Join(Step):
    """A step that adds to the events of one flow the fields of another's newest event with the same key.

    The result has the roles of the left flow.
    """

    input_ports = SIDES

    type: Literal["join"] = "join"
    key: Annotated[Names | None, Holds.FIELD] = None
    """The left flow's fields to match. Its track id unless set."""
    right_key: Names | None = None
    """The right flow's fields to match, in the same order. Unless set, those called `key`, or else its track id."""
    fields: Names | None = None
    """The right flow's fields to add. All but its key unless set."""
    prefix: str = ""
    """Put before the name of each new field."""
    trigger: Literal["either", "left"] = "either"
    """Which flow's events give a row. With ``either``, a right event gives the newest left event again."""
    keep_unmatched: bool = False
    """Pass on a left event that has no match, with nulls."""
    max_age: Duration | None = None
    """Events whose times are further apart do not match."""
    expire_after: Expiry = timedelta(days=30)
    """A key that neither flow has had for this long is forgotten."""

    @property
    def hint(self) -> str:
        return " ".join(self.key or ())

    def fingerprint(self, but: Collection[str] = ()) -> str:
        """A key of one field stands as its name, as it does in state folders of format 1."""
        keys = {"key": self.key, "right_key": self.right_key}
        lone = {option: names[0] for option, names in keys.items() if names and len(names) == 1}
        return Step.fingerprint(self.model_copy(update=lone), but)

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        left, right, key = inputs[LEFT], inputs[RIGHT], self.key or ()
        is_shared = len(key) > 1 or all(field_at(right.fields, name) for name in key)
        keys = [key, self.right_key or (key if is_shared else ())]
        for side, (option, definition) in enumerate({"key": left, "right_key": right}.items()):
            with about(option):
                if not keys[side] and definition.track_id is None:
                    raise Error(f"say which field of {definition.name!r} to match, since it has no track id.")
                keys[side] = keys[side] or (str(definition.track_id),)
                for name in keys[side]:
                    single_valued(definition, name)
        if len(keys[0]) != len(keys[1]):
            raise Error(f"right_key: name a field to match each of {', '.join(keys[0])}.")
        return JoinOperator(self, (left, right), keys)


class JoinOperator(CustomPartitioning):
    """The operator of the join step. It follows the keys of both sides in one order, and keeps their newest rows."""

    drops_late = measures_time = False

    def __init__(self, step: Join, sides: tuple[Definition, Definition], keys: Sequence[tuple[str, ...]]) -> None:
        super().__init__(_ENTRY, ["key"], lifetime(step.expire_after), dict.fromkeys(SIDES, NO_TIME))
        self._step, self._sides, self._keys = step, sides, keys
        self._added = {
            step.prefix + name: name for name in step.fields or sides[1].fields if step.fields or name not in keys[1]
        }
        with about("fields"):
            new = {name: sides[1][column] for name, column in self._added.items()}
        fix = "Set a prefix, such as prefix='right_', or choose some with 'fields'."
        self.outputs = {OUT: with_new_fields(sides[0], new, fix), LATE: sides[1]}
        self.key, self.reads = keys[0], frozenset([*keys[0], *keys[1]])
        self._numeric = [
            any(side.at(name).type in NUMBER_TYPES for side, name in zip(sides, pair, strict=True))
            for pair in zip(*keys, strict=True)
        ]
        self._kept = [LastRows(side.arrow_schema) for side in sides]
        self._arrived: list[Batch] = []

    def combine(self, ports: Mapping[str, Batch], out: Emitter) -> Batch:
        self._arrived = [timed(ports[side], out) if self._step.max_age else ports[side] for side in SIDES]
        entries = []
        for side, batch in enumerate(self._arrived):
            keys = self._comparable(batch.data, side)
            empty = np.asarray(keys.is_null())
            keyless = batch.filter(empty).visible() if empty.any() else Batch.empty(batch.definition)
            if side == 0 and self._step.keep_unmatched and empty.any():
                out.count("unmatched", len(keyless))
                out.emit(keyless.with_columns(self.outputs[OUT]))
            else:
                out.reject(keyless, Problems.every(len(keyless), f"{', '.join(self._keys[side])}: the key is empty."))
            data = pa.record_batch([keys, np.full(len(batch), side), np.arange(len(batch))], schema=_ENTRY.arrow_schema)
            entries.append(Batch(_ENTRY, data, batch.stamps, batch.end).filter(~empty))
        joined = Batch.concat(entries)
        return joined.take(joined.order())

    def follow(self, batch: Batch, grouped: Grouped, out: Emitter) -> None:
        step, stamps = self._step, batch.stamps.take(grouped.rows, axis=1)
        sides, rows = (batch[name].to_numpy()[grouped.rows] for name in ("side", "row"))
        (_, left, left_time), (in_time, right, right_time) = (
            self._newest(batch, grouped, side, sides == side) for side in (0, 1)
        )
        # A late left event is still joined, since it may be another track's. It is not kept.
        is_left = sides == 0
        partners = [np.where(is_left, np.arange(len(rows)), left), right]
        left_time = np.where(is_left, stamps[TIME], left_time)
        matched = np.ones(len(rows), bool)
        for side in (0, 1):
            matched &= (partners[side] >= 0) | self._kept[side].has(grouped.slots)
        if step.max_age:
            matched &= np.abs(left_time - right_time) <= microseconds(step.max_age)
        if len(late := rows[~is_left & ~in_time]):
            out.late(self._arrived[1].take(np.sort(late)))
        out.count("unmatched", unmatched := np.count_nonzero(is_left & ~matched))
        out.count("filtered", unmatched if step.trigger == LEFT and not step.keep_unmatched else 0)

        given = np.flatnonzero(
            np.where(is_left, matched | step.keep_unmatched, matched & in_time & (step.trigger != LEFT))
        )
        given = given[np.argsort(grouped.rows[given])]
        stamps[TIME] = left_time
        lefts = self._rows(0, grouped.slots[given], np.append(rows, -1)[partners[0][given]], np.ones(len(given), bool))
        rights = self._rows(1, grouped.slots[given], np.append(rows, -1)[partners[1][given]], matched[given])
        if batch.has_removals:  # that of a right record does not end the left track
            stamps[RECEIVED] = np.where(is_left, stamps[RECEIVED], batch.received[grouped.rows])
        joined = Batch(self._sides[0], lefts, stamps.take(given, axis=1), batch.end)
        out.emit(joined.with_columns(self.outputs[OUT], {name: rights[column] for name, column in self._added.items()}))
        for side, newest in enumerate((left[grouped.last], right[grouped.last])):
            self._kept[side].keep(grouped.tracks[newest >= 0], self._arrived[side].data, rows[newest[newest >= 0]])

    def carry(self, removals: Batch, out: Emitter) -> None:
        rows = removals["row"].to_numpy()[removals["side"].to_numpy() == 0]
        super().carry(self._arrived[0].take(rows).hidden_removals(), out)

    def end_tracks(self, removals: Batch, out: Emitter) -> None:
        """A record that is gone matches nothing more."""
        for side, name in enumerate(SIDES):
            own = removals.filter(removals["side"].to_numpy() == side)
            if track_id := self._sides[side].track_id:  # the row that is kept for its key may be another track's
                slots = self.index.find(own["key"])
                held = np.flatnonzero(slots >= 0)
                held = held[self._kept[side].has(slots[held])]
                gone = self._arrived[side][track_id].take(own["row"].take(held))
                own = own.take(held[flags(pc.equal(gone, self._kept[side].take(slots[held])[track_id]))])
            _, slots = self.ended_by(own, name)
            self._kept[side].forget(slots)
            self.begin_afresh(slots, [column for column in self.state if column.startswith(name)])

    def forget(self, slots: Integers) -> None:
        super().forget(slots)
        for kept in self._kept:
            kept.forget(slots)

    def key_texts(self, port: str, batch: Batch) -> pa.Array | None:
        return self._comparable(batch.data, SIDES.index(port))

    def slots_of(self, keys: Keys) -> Integers:
        if isinstance(keys, pa.Table):
            keys = pa.table({"key": self._comparable(keys, 0)})
        return super().slots_of(keys)

    def snapshot(self, keys: Keys = None) -> Snapshot:
        slots = self.slots_of(keys)
        rows = {side: pa.table(kept.take(slots[kept.has(slots)])) for side, kept in zip(SIDES, self._kept, strict=True)}
        return {**super().snapshot(keys), **rows}

    def restore(self, snapshot: Snapshot) -> None:
        super().restore(snapshot)
        for side, definition in enumerate(self._sides):
            rows = conformed(snapshot[SIDES[side]], definition.arrow_schema)
            self._kept[side].keep(self.index.find(self._comparable(rows, side)), rows, np.arange(len(rows)))

    def _comparable(self, data: pa.RecordBatch | pa.Table, side: int) -> pa.Array:
        return comparable_keys([plain(column_at(data, name)) for name in self._keys[side]], self._numeric)

    def _newest(
        self, batch: Batch, grouped: Grouped, side: int, own: np.ndarray
    ) -> tuple[np.ndarray, Integers, Integers]:
        """Return which entries are a side's and in time; and at each entry, that side's newest so far and its time.

        The newest is a place in `grouped`, or -1 for what was kept from before.
        """
        kept_times = self.state[SIDES[side]][grouped.slots]
        judged = self.judged(batch, grouped.where(own), SIDES[side])
        in_time = own & (judged[0][grouped.rows] != track_times.LATE) if judged else own
        newest = grouped.latest(in_time)
        return in_time, newest, np.where(newest >= 0, batch.time[grouped.rows[newest]], kept_times)

    def _rows(self, side: int, slots: Integers, rows: Integers, wanted: np.ndarray) -> pa.RecordBatch:
        """Return these rows of what arrived; for -1 the slot's kept row, and nulls where none is `wanted`."""
        data = self._kept[side].take_or_newer(slots[wanted], self._arrived[side].data, rows[wanted])
        return data if wanted.all() else data.take(pa.array(np.cumsum(wanted) - 1, mask=~wanted))
