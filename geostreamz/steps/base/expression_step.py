"""What the steps that evaluate expressions have in common: fences, and the past of each track."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from pydantic import BeforeValidator

from geostreamz.contracts.element import IN, LATE
from geostreamz.contracts.python_objects import Names
from geostreamz.contracts.step import ALL_KEYS, Emitter, Keys, Operator, Resource, Snapshot, Step
from geostreamz.events.batch import Batch, Floats, Integers
from geostreamz.events.columns import Flags
from geostreamz.events.definition import Definition
from geostreamz.events.problems import Problems
from geostreamz.expressions import Capabilities, Expression, TrackMemory, compile_condition, compile_expression
from geostreamz.expressions.context import RollingMemory
from geostreamz.geo.fences.fence_set import FenceSet
from geostreamz.geo.fences.geofences import Geofences
from geostreamz.geo.geodesy.distances import Distance
from geostreamz.messages import Error, about
from geostreamz.options import Holds
from geostreamz.resources.fences import FenceResource
from geostreamz.steps.base.checks import single_valued
from geostreamz.steps.base.expiry import Expiry, lifetime
from geostreamz.steps.base.fences.options import FenceUse, Match, check_joined
from geostreamz.steps.base.fences.relations import Relations
from geostreamz.steps.base.grouping import Grouped
from geostreamz.steps.base.last_rows import LastRows
from geostreamz.steps.base.partitioning import CustomPartitioning
from geostreamz.steps.base.rolling import Readings, roll

_INNER = "inner_"


def _as_formula(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return repr(value) if isinstance(value, int | float | None) else value


Formula = Annotated[str, BeforeValidator(_as_formula), Holds.EXPRESSION]
"""An expression. A number, a boolean or null stands for itself."""


class Expressions:
    """The expressions of one step, and the `ExpressionContext` in which they run."""

    def __init__(self, fences: FenceSet | None, use: FenceUse, key: Sequence[str]) -> None:
        self.compiled: list[Expression] = []
        self.warnings: list[str] = []
        self.kept: dict[TrackMemory, LastRows] = {}
        """The last value of each memory, by the slot of its track."""
        self.readings: dict[RollingMemory, Readings] = {}
        self.tracks: Grouped | None = None
        """The tracks of the rows at hand."""
        self._told: set[str] = set()
        self._notices: list[str] = []
        self._fences, self._use, self._offer = fences, use, Capabilities(fences is not None, bool(key))
        self._selections: dict[str | None, Relations] = {}

    @property
    def reads(self) -> frozenset[str]:
        """The fields that they read."""
        return frozenset((self._use.match or {}).values()).union(*(expression.reads for expression in self.compiled))

    @property
    def has_memory(self) -> bool:
        """Whether they look back along tracks."""
        return bool(self.kept or self.readings)

    def add(self, text: str, definition: Definition, *, condition: bool = False) -> Expression:
        """Compile an expression. It must then be evaluated once on each batch, on all its rows."""
        compiled = compile_condition if condition else compile_expression
        expression = compiled(text, definition, self._offer)
        for pattern in expression.patterns:
            if self._fences is not None and pattern not in self._selections:
                self._selections[pattern] = Relations(self._fences, self._use._replace(select=pattern), definition)
                warnings = (text.replace("select", repr(pattern), 1) for text in self._selections[pattern].checked())
                self.warnings += [text for text in warnings if text not in self.warnings]
        for memory in expression.memories:
            if isinstance(memory, RollingMemory):
                self.readings[memory] = Readings(memory)
            else:
                self.kept[memory] = _kept_values(memory)
        self.compiled.append(expression)
        return expression

    def evaluate(self, expression: Expression, batch: Batch, out: Emitter) -> tuple[pa.Array, Problems]:
        """Return the values of one of them, and pass on any notice that it gives."""
        result = expression.evaluate(batch, self)
        while self._notices:
            out.notify(self._notices.pop(0))
        return result

    def notify(self, subject: str, text: str) -> None:
        """Tell the user something, unless it has told of that subject before."""
        if subject not in self._told:
            self._told.add(subject)
            self._notices.append(text)

    def has_told(self, subject: str) -> bool:
        """Tell whether the user has been told of a subject."""
        return subject in self._told

    def rows_at_once(self, rows: int) -> int:
        """Return how many of so many rows to test against the fences in one call."""
        return min((selection.rows_at_once(rows) for selection in self._selections.values()), default=rows)

    def use(self, fences: FenceSet, out: Emitter) -> None:
        """Take a version of the fences."""
        self._selections = {pattern: old.edited(fences, out) for pattern, old in self._selections.items()}

    def select(self, pattern: str | None) -> Relations:
        """Return the fences that match `pattern`, or all."""
        return self._selections[pattern]

    def previous(self, memory: TrackMemory, values: pa.Array, counted: Flags | None = None) -> pa.Array:
        """Return for each row the value at its track's row before, and keep the last. Only `counted` rows take part."""
        assert self.tracks is not None
        grouped = self.tracks if counted is None else self.tracks.where(counted[self.tracks.rows])
        kept = self.kept[memory]
        known = kept.has(grouped.tracks)
        earlier = kept.take(grouped.tracks[known]).column(0)
        places = np.full(len(values), -1)
        places[grouped.rows] = grouped.previous(grouped.rows, np.where(known, len(values) + np.cumsum(known) - 1, -1))
        kept.keep(grouped.tracks, pa.record_batch({"value": values}), grouped.rows[grouped.last])
        return pa.concat_arrays([values, earlier]).take(pa.array(places, mask=places < 0))

    def rolling(self, memory: RollingMemory, values: Floats, times: Integers) -> Floats:
        """Return for each row the aggregate of its track's recent values, its own included. NaN is no value."""
        assert self.tracks is not None
        return self.readings[memory].follow(self.tracks, values, times)


def _kept_values(memory: TrackMemory) -> LastRows:
    # A list of the fences that a position is in may be long.
    schema = pa.schema({"value": memory.type})
    return LastRows(schema, spare_rows=100) if pa.types.is_list(memory.type) else LastRows(schema)


class ExpressionOperator(Operator):
    """An operator with expressions."""

    expressions: Expressions

    def update(self, resource: str, version: Any, clock: int, out: Emitter) -> None:
        self.expressions.use(version, out)

    def asks_about(self, removals: Batch) -> bool:
        """Tell whether it evaluates its expressions on these removals, as on any event."""
        return True


class ExpressionStep(Step):
    """A step whose expressions may test fences, and look back along a track."""

    fences: Geofences | None = None
    """The fences that ``inside()`` and the like test. Edits to them reach the running step."""
    within: Distance | None = None
    """Count all within this distance of a fence as inside, which makes a corridor of a line and a circle of a point."""
    match: Match = None
    """Attributes of the fences, each with a field of the events. An event meets only the fences that match it."""
    expire_after: Expiry = timedelta(days=30)
    """For functions that look back, such as ``previous()``: a track that is silent for this long is forgotten."""

    def resources(self, inputs: Mapping[str, Definition]) -> Mapping[str, Resource]:
        return {} if self.fences is None else {"fences": FenceResource(self.fences)}

    @abstractmethod
    def operator(self, source: Definition, expressions: Expressions) -> ExpressionOperator:
        """Return an operator, having added its expressions to `expressions`."""

    def memory_key(self, source: Definition) -> tuple[str, ...]:
        """Return the fields that the past is kept by, or none for the track id."""
        return ()

    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        if self.fences is None and (self.within or self.match):
            raise Error(f"{'within' if self.within else 'match'}: it is for fences, and the step has none.")
        check_joined(self.fences, self.match)
        with about("key"):
            key = [name for name in self.memory_key(inputs[IN]) if single_valued(inputs[IN], name)]
        expressions = Expressions(resources.get("fences"), FenceUse.of(self), key)
        operator = self.operator(inputs[IN], expressions)
        operator.expressions, operator.warnings = expressions, expressions.warnings
        operator.reads |= expressions.reads
        if not expressions.has_memory:
            return operator
        return TrackMemoryOperator(operator, inputs[IN], key or [str(inputs[IN].track_id)], lifetime(self.expire_after))


class KeyedExpressionStep(ExpressionStep):
    """A step whose expressions may look back along any key."""

    key: Annotated[Names, Holds.FIELD] = ()
    """For functions that look back: the fields whose values each have a past of their own. The track id unless set."""

    def memory_key(self, source: Definition) -> tuple[str, ...]:
        return self.key


class TrackMemoryOperator(CustomPartitioning, ExpressionOperator):
    """An operator that keeps each track's past for the expressions of another, which may have state of its own."""

    def __init__(self, inner: ExpressionOperator, source: Definition, key: Sequence[str], expire_after: int) -> None:
        super().__init__(source, key, expire_after)
        self._inner, self.expressions = inner, inner.expressions
        self.rules = (roll,) if self.expressions.readings else ()
        self.needs_time = self.measures_time = any(memory.span for memory in self.expressions.readings)
        self.drops_late = source.track_id in key  # the tracks that share another key have delays of their own
        self.outputs, self.warnings, self.shortest_timer = inner.outputs, inner.warnings, inner.shortest_timer
        self.result_key = inner.result_key if isinstance(inner, CustomPartitioning) else ()
        self.reads |= inner.reads
        if inner.key not in ((), self.key):
            self.key = ALL_KEYS

    def open(self) -> None:
        super().open()
        self._inner.open()

    def follow(self, batch: Batch, grouped: Grouped, out: Emitter) -> None:
        if len(grouped.rows) < len(batch):
            timely = grouped.marks(len(batch))
            batch, grouped = batch.filter(timely), Grouped((np.cumsum(timely) - 1)[grouped.rows], grouped.slots)
        if len(batch):
            self.expressions.tracks = grouped
            self._inner.process(IN, batch, out)

    def rows_at_once(self, rows: int) -> int:
        return self.expressions.rows_at_once(rows)

    def remove(self, removals: Batch, out: Emitter) -> None:
        if self._inner.asks_about(removals):
            super().remove(removals, out)
        else:
            self._inner.process(IN, removals, out)
            self.end_tracks(removals, out)

    def carry(self, removals: Batch, out: Emitter) -> None:
        if not self._inner.key:
            self._inner.carry(removals, out)

    def give_late(self, rows: Batch, out: Emitter) -> None:
        if LATE in self.outputs:  # a branch of a choice, which must get only the rows that meet its condition
            out.count("late", len(rows))
            out.notify("its branch 'late' takes the place of the port for late events, so they are only counted.")
        else:
            out.late(rows)

    def close(self, slots: Integers, times: Integers, cause: str, out: Emitter) -> None:
        if cause == "expired" and self._inner.key:
            out.count("expired", -len(slots))  # the other operator counts its own keys

    def forget(self, slots: Integers) -> None:
        super().forget(slots)
        for kept in self.expressions.kept.values():
            kept.forget(slots)
        for readings in self.expressions.readings.values():
            readings.clear(slots)

    def set_back(self, slot: int, time: int, clock: int) -> None:
        for readings in self.expressions.readings.values():
            readings.set_back(slot, time)

    def advance(self, clock: int, out: Emitter) -> None:
        super().advance(clock, out)
        self._inner.advance(clock, out)

    def postpone(self, microseconds: int) -> None:
        super().postpone(microseconds)
        self._inner.postpone(microseconds)

    def end(self, clock: int, out: Emitter) -> None:
        self._inner.end(clock, out)

    def reset(self, clock: int, out: Emitter) -> None:
        super().reset(clock, out)
        self._inner.reset(clock, out)

    def current(self, clock: int) -> Batch | None:
        return self._inner.current(clock)

    def lately_closed(self) -> Batch | None:
        return self._inner.lately_closed()

    def update(self, resource: str, version: Any, clock: int, out: Emitter) -> None:
        self._inner.update(resource, version, clock, out)

    def next_timer(self) -> int | None:
        return self._inner.next_timer()

    def snapshot(self, keys: Keys = None) -> Snapshot:
        tables, slots = dict(super().snapshot(keys)), self.slots_of(keys)
        for number, kept in enumerate(self.expressions.kept.values()):
            held = slots[kept.has(slots)]
            tables[f"memory_{number}"] = pa.table({"key": self.index.keys(held), "value": kept.take(held).column(0)})
        for number, readings in enumerate(self.expressions.readings.values()):
            tables[f"readings_{number}"] = readings.snapshot(slots)
        return tables | {_INNER + name: table for name, table in self._inner.snapshot(keys).items()}

    def restore(self, snapshot: Snapshot) -> None:
        super().restore(snapshot)
        for number, kept in enumerate(self.expressions.kept.values()):
            keys, values = (column.combine_chunks() for column in snapshot[f"memory_{number}"].columns)
            kept.keep(self.index.find(keys), pa.record_batch({"value": values}), np.arange(len(keys)))
        for number, readings in enumerate(self.expressions.readings.values()):
            readings.restore(self.slots_in(snapshot), snapshot[f"readings_{number}"])
        self._inner.restore({name.removeprefix(_INNER): snapshot[name] for name in snapshot if name.startswith(_INNER)})
