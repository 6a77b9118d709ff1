"""The contract of a step. A step knows nothing of threads, disks or widgets, and reads no wall clock."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, ClassVar, Final, Literal, NamedTuple, Self, SupportsInt, TypeAlias

import pyarrow as pa

from geostreamz.contracts.element import IN, OUT, Element
from geostreamz.contracts.link_errors import LinkError
from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.events.problems import Problems

ALL_KEYS: Final = "all"
Snapshot = Mapping[str, pa.Table]
Keys: TypeAlias = pa.Table | Callable[[pa.Array], Any] | None
"""Some keys: a table of their fields, or a function that marks them among their texts. None is all of them."""


class InputStatus(NamedTuple):
    """A report that an input has gone down, has come back, or was down for a while since the last report."""

    input: str
    source: int
    """The input's number in the stamps of its rows."""
    down: bool
    clock: int
    lost: int = 0
    """The microseconds for which it was down, beyond those that `Operator.postpone` was told of."""


class OutageError(LinkError):
    """An error which says that the system that a step asks is down.

    An operator that `waits` and has no state raises it from `process`. It is given the same rows again later, and those
    behind them wait.
    """

    made_progress = False
    """Whether some of the rows were answered in this try."""


class Emitter:
    """The collector of what an operator makes of its rows. A row that is not filtered, late or rejected is accepted."""

    def __init__(self) -> None:
        self.batches: defaultdict[str, list[Batch]] = defaultdict(list)
        self.rejected: list[tuple[Batch, Problems]] = []
        self.late_rows: list[Batch] = []
        self.counts: defaultdict[str, int] = defaultdict(int)
        self.notices: list[str] = []

    def emit(self, batch: Batch, port: str = OUT) -> None:
        """Pass on rows, which must be in their order. They are merged with the others emitted for the same batch."""
        if len(batch):
            self.batches[port].append(batch)

    def reject(self, batch: Batch, problems: Problems) -> None:
        """Reject the rows of `batch` that `problems` names. Give the batch as it arrived."""
        if problems:
            self.rejected.append((batch, problems))
            self.counts["rejected"] += len(problems)

    def emit_valid(self, arrived: Batch, result: Batch, problems: Problems) -> None:
        """Pass on `result`, which has a row for each that `arrived`, less the rows with problems."""
        self.reject(arrived, problems)
        self.emit(result.take(problems.valid_rows(len(result))) if problems else result)

    def late(self, rows: Batch) -> None:
        """Count rows as late, and pass them to the port ``late``. Give them as they arrived, and in their order."""
        if len(rows):
            self.late_rows.append(rows)
            self.counts["late"] += len(rows)
            self.notify("an event came too late for it. Such events go to its port 'late'.")

    def count(self, what: str, rows: SupportsInt) -> None:
        """Count rows as ``filtered``, or under a name of the step's own."""
        self.counts[what] += int(rows)

    def notify(self, text: str) -> None:
        """Tell the user something about the step. Each text is told once."""
        self.notices.append(text)

    def include(self, other: "Emitter") -> None:
        """Take over all that `other` was given."""
        for port, batches in other.batches.items():
            self.batches[port] += batches
        self.rejected += other.rejected
        self.late_rows += other.late_rows
        self.notices += other.notices
        for what, rows in other.counts.items():
            self.counts[what] += rows


class Operator(ABC):
    """A step at work on flows of known definitions.

    For any way of cutting the rows into batches, it must give the same rows.
    """

    outputs: Mapping[str, Definition]
    """The definition of each output port, the main one first. Every step also has ``rejects``.

    One with state also has ``late``, with the definition of its first input port unless it declares another here.
    """
    key: tuple[str, ...] | Literal["all"] = ()
    """The fields that its state is kept by; none if it has no state, or `ALL_KEYS` if it must see every row.

    When an operator with no state raises, it is tried again on parts of the batch, and only the
    rows that raise alone are rejected.
    """
    reads: frozenset[str] = frozenset()
    """The fields, besides the roles, that its state depends on. It survives an edit that leaves them alone."""
    waits: bool = False
    """Whether it may block. It then runs in a thread of its own, behind a queue."""
    shortest_timer: int | None = None
    """The least delay of any timer it sets, in microseconds. No batch that it is given spans more.

    Each cut costs a call of `process`, so an operator with many timers leaves it unset. See `next_timer`.
    """
    ends_tracks: bool = False
    """Whether `process` is also given the removals that a step upstream filtered. See `Batch.hidden_removals`."""
    given_up: bool = False
    """Set from another thread when the run has ended. An operator that waits should then return soon."""
    warnings: Sequence[str] = ()
    """Things to tell the user when the service is checked."""

    def open(self) -> None:  # noqa: B027
        """Get ready to run. This, not `Step.bind`, is the place to import code or to connect."""

    def release(self) -> None:  # noqa: B027
        """Let go of what `open` took. It may be called more than once, and from another thread."""

    @abstractmethod
    def process(self, port: str, batch: Batch, out: Emitter) -> None:
        """Handle rows, one or more, from an input port. The rows of all ports come in their order."""

    def carry(self, removals: Batch, out: Emitter) -> None:
        """Pass unseen removals on by each port with tracks, so that those end even where the rows are filtered."""
        for port, definition in self.outputs.items():
            if definition.track_id:
                shared = [name for name in definition.fields if name in removals.definition]
                nulls = {name: pa.nulls(len(removals), definition[name].arrow_type) for name in shared}
                retyped = {name: column for name, column in nulls.items() if column.type != removals[name].type}
                out.emit(removals.with_columns(definition, retyped), port)

    def combine(self, ports: Mapping[str, Batch], out: Emitter) -> Batch | None:
        """Return a tick's rows of all ports as one batch in their order, for `process` to take in place of them.

        It spares a step with several ports a call for each run of rows from one.
        """
        return None

    def next_timer(self) -> int | None:
        """Return when the next timer is due, to have the batch cut there and `advance` called.

        An operator with many timers returns None, and fires those due inside a batch in `process`.
        """
        return None

    def advance(self, clock: int, out: Emitter) -> None:  # noqa: B027
        """Fire every timer due before `clock`, by time and then by key. See `Batch.from_timer`."""

    def pass_time(self, clock: int, out: Emitter) -> None:  # noqa: B027
        """Do what should not wait for a first row. It follows each `advance`, only if an input upstream is live."""

    def postpone(self, microseconds: int) -> None:  # noqa: B027
        """Move timers of silence on, because the input or the service was down for this long."""

    def hear(self, news: InputStatus, out: Emitter) -> None:  # noqa: B027
        """Take news of one of the inputs upstream, before the rows of a tick."""

    def update(self, resource: str, version: Any, clock: int, out: Emitter) -> None:  # noqa: B027
        """Take a version of a resource, between two rows. It may be the version that it already has."""

    def finish(self, clock: int, out: Emitter) -> None:  # noqa: B027
        """Give the rows that it holds back, at the end of the input or at a stop. The state may go on after a stop."""

    def end(self, clock: int, out: Emitter) -> None:  # noqa: B027
        """Close what only a later row could close, since the inputs have ended for good. `finish` follows."""

    def reset(self, clock: int, out: Emitter) -> None:  # noqa: B027
        """Close what is open, because an edit is about to discard the state."""

    def current(self, clock: int) -> Batch | None:
        """Return a row of the main port for each thing that is open now, such as a visit. It changes nothing."""
        return None

    def lately_closed(self) -> Batch | None:
        """Return a row of the main port for each thing that has closed, and that people can still act on."""
        return None

    def snapshot(self, keys: Keys = None) -> Snapshot:
        """Return the state, timers included, of these keys or of all. It leaves the state as it is."""
        return {}

    def restore(self, snapshot: Snapshot) -> None:  # noqa: B027
        """Take over the state of some keys that it does not yet hold."""


class Resource(ABC):
    """A thing outside the flow that a step looks things up in, such as a table or fences."""

    refresh: timedelta | None = None
    """How often the runtime calls `reload`."""
    storable: ClassVar[bool] = False
    """Whether it has `pack` and `unpack`. If not, a restart or a recording uses its present version throughout."""
    editable: ClassVar[bool] = False
    """Whether users can edit it while a service runs."""

    @property
    def files(self) -> tuple[Path, ...]:
        """The files that it is read from, which no output may write."""
        return ()

    @property
    def has_unknown_fields(self) -> bool:
        """Whether it is on another system, and nothing says what fields it has until it connects."""
        return False

    def connect(self) -> None:  # noqa: B027
        """Fetch what is on another system. Only a run or a preview calls this; until then `load` gives no rows."""

    @abstractmethod
    def load(self) -> Any:
        """Return the present version, which never changes: the same object while nothing has changed."""

    def reload(self) -> Any:
        """Look for changes. Return the present version, or None if subscribers are told of it."""
        return self.load()

    def subscribe(self, callback: Callable[[Any], None]) -> Callable[[], None]:
        """If it knows when it changes, call back now and at each change. Return a way to end that."""
        return lambda: None

    @property
    def label(self) -> str:
        """What it is called, whichever step uses it."""
        return type(self).__name__

    def pack(self, version: Any, before: Any) -> Snapshot:
        """Return a version as tables: whole if `before` is None, or else perhaps as a change to that version."""
        raise NotImplementedError

    def unpack(self, tables: Snapshot, before: Any) -> Any:
        """Undo `pack`. Return None if the version no longer fits the step."""
        raise NotImplementedError

    def adopt(self, version: Any) -> None:  # noqa: B027
        """Go on from a version that users made by editing it in an earlier run."""


class Step(Element):
    """The declaration of a step."""

    input_ports: ClassVar[tuple[str, ...]] = (IN,)
    optional_ports: ClassVar[tuple[str, ...]] = ()
    """Those of `input_ports` that may be left unconnected."""
    keeps_values: ClassVar[bool] = False
    """Whether the fields that pass through it keep their values, so that a cluster need not move its rows again."""

    def keeps(self, field: str) -> bool:
        """Tell whether each row that it gives has, in this field, the value of the row that caused it."""
        return self.keeps_values

    def recorded(self) -> Self:
        """Return the step with the fields of any table on another system, which is asked for them if need be."""
        return self

    def resources(self, inputs: Mapping[str, Definition]) -> Mapping[str, Resource]:
        """Return the resources that it needs, by a name of its choice."""
        return {}

    @abstractmethod
    def bind(self, inputs: Mapping[str, Definition], resources: Mapping[str, Any]) -> Operator:
        """Check the options against each input port's definition, and return an operator with no state.

        `resources` holds the present version of each resource.
        """
