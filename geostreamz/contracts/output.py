"""The contract of an output."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from geostreamz.contracts.durations import Duration
from geostreamz.contracts.element import Element
from geostreamz.contracts.link_errors import LinkError
from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.events.problems import Problems
from geostreamz.formats.decode.records import to_json_texts
from geostreamz.messages import Error


@dataclass(frozen=True)
class UpstreamInfo:
    """The kinds of input that lie upstream of an element."""

    live: bool
    """One of them is live."""
    endless: bool
    """One of them is live, or loops."""
    simulated: bool
    """One of them is a paced or looping replay, so its events are not happening now."""


class SuspectRowsError(LinkError):
    """The error for rows that have failed, while nothing shows whether they or the other system are at fault."""

    def __init__(self, message: str, written: Collection[int]) -> None:
        super().__init__(message)
        self.written = written
        """The rows of the batch that the other system has taken all the same."""


@dataclass(frozen=True)
class LaterRows:
    """The rows that wait behind the batch that a `Sender`'s writer has in hand. It is given each in its turn."""

    count: int = 0
    read: Callable[[int], Batch | None] = lambda _: None
    """Gives one, by its place among them, or None if it is going to be rejected."""


@dataclass(frozen=True)
class WriterContext:
    """The facts that a writer is given when it opens."""

    definition: Definition
    upstream: UpstreamInfo
    midway: bool
    """An edit opens it after rows have already flowed."""
    notify: Callable[[str], None]
    ids: Callable[[Batch], list[str]]
    """For a `Sender`: gives an id for each row that it is to write. A row that is sent again has the same id."""
    durable: bool = False
    """The service has a state folder, so the writer may be opened again at any `Writer.position` not yet settled."""
    resume: Any = None
    """Such a position. All that was written after it, up to and including `close`, must be taken back.

    The definition and the options may have been edited since, and the destination may have been moved or changed.
    """
    later_rows: Callable[[], LaterRows] = LaterRows
    """For a `Sender`, during a write: gives rows to try, so as to tell an outage from rows that always fail."""
    link_down: Callable[[str], None] = lambda reason: None
    """For a writer that reaches another system apart from its writes: says that it cannot. Any thread may call it."""
    link_up: Callable[[], None] = lambda: None
    """Says that it can."""
    share: tuple[Any, int] | None = None
    """On a worker of a cluster: what `Writer.share` gave, and this writer's number among those that share."""


Helper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
"""What does as `map`, on workers if it can."""


class Writer(ABC):
    """An output at work. It has a thread of its own, and may block."""

    def connect(self) -> None:  # noqa: B027
        """For a `Sender`: connect, log in and check the destination. It is called first, and after a `LinkError`."""

    @abstractmethod
    def write(self, batch: Batch) -> Problems:
        """Write rows, and return those that the destination refused. A quiet flow gives empty batches.

        If a `Sender`'s writer raises a `LinkError`, it is given the same rows again later.
        """

    def position(self) -> Any:
        """Return JSON values that say how far it has written, if it can go back there. It is asked after each write."""
        return None

    def sync(self) -> None:  # noqa: B027
        """Have what is written outlast a power cut, before a checkpoint records it. A `Sender` is not asked."""

    def settle(self, position: Any) -> None:  # noqa: B027
        """Hear that a checkpoint holds `position`, so none before it will be resumed.

        This may follow `close`. None means that the output has ended for good, and nothing will be resumed.
        """

    def share(self, count: int, undo: int | None, helper: "Helper | None" = None) -> Any:
        """Let so many workers write beside it, in place of any before them, and return what their writers need.

        All of them `sync` at the same places. With `undo`, first take back what the earlier workers wrote since
        the sync before the last `undo` syncs. The `helper` can take long work off this process.
        It is asked if its output has a `shared_key`, and is no `Sender`.
        """
        raise NotImplementedError

    def abandon(self) -> None:  # noqa: B027
        """Let go after an `OSError` in a durable run. Another writer then resumes at the last position."""

    def close(self, complete: bool) -> None:  # noqa: B027
        """Stop writing. `complete` says that finite inputs ended, and that nothing upstream failed."""


class Output(Element):
    """The declaration of an output."""

    most_gathered: ClassVar[int] = 500
    """The rows that end the wait of `seconds_to_gather`."""

    @property
    def reaches_out(self) -> bool:
        """Whether it acts on another system. In a rehearsal it then only shows what it would send."""
        return False

    @property
    @abstractmethod
    def destination(self) -> str:
        """Where it writes. An unnamed output replaces the one with the same destination."""

    @property
    def files(self) -> tuple[Path, ...]:
        """The files that it writes."""
        return ()

    @property
    def lock_file(self) -> Path | None:
        """A file that is locked while it writes, so that another service with the same destination is refused."""
        return None

    def seconds_to_gather(self, upstream: UpstreamInfo) -> float:
        """Return how long rows may wait to share a write. A checkpoint, a flush and a stop end the wait."""
        return 0.0

    def shared_key(self, definition: Definition) -> tuple[str, ...] | None:
        """Return the fields by which a cluster's workers may divide its rows and write them, or None if none may."""
        return None

    def clashes_with(self, other: "Output") -> bool:
        """Tell whether the two would spoil each other's work."""
        return self is other or bool(set(self.files) & set(other.files))

    def check(self, definition: Definition | None, upstream: UpstreamInfo) -> None:
        """Raise an `Error` for whatever would keep it from writing. This must change nothing.

        A live input that has no definition yet gives None.
        """

    def as_written(self, definition: Definition) -> Definition:
        """Return the definition of the rows that its writer is given."""
        return definition

    def check_flow(self, definition: Definition | None, upstream: UpstreamInfo) -> None:
        """Do as `check`, given the definition of the flow that it reads."""
        self.check(definition and self.as_written(definition), upstream)

    def check_replacing(self, definition: Definition, upstream: UpstreamInfo) -> None:
        """Raise an `Error` if it would replace what is not its own. A path that the service reads is refused first."""

    @abstractmethod
    def open(self, context: WriterContext) -> Writer:
        """Begin to write."""

    def show(self, batch: Batch) -> Sequence[str]:
        """Return what it would send for each row."""
        texts: list[str] = to_json_texts(batch.data, batch.definition).to_pylist()
        return texts


class Sender(Output):
    """An output to another system. While that is down, its rows wait and other branches go on."""

    give_up_after: Duration | None = None
    """Reject rows once the other system has been down this long. Unless set: never, or 30s for finite inputs."""
    id_field: str | None = None
    """Add a text field of this name, with an id that is the same whenever the row is sent again."""

    def as_written(self, definition: Definition) -> Definition:
        if self.id_field and self.id_field in definition:
            raise Error(f"id_field: the events already have a field {self.id_field!r}. Choose another name.")
        return definition.with_fields({self.id_field: "string"}) if self.id_field else definition

    @property
    def reaches_out(self) -> bool:
        return True

    @property
    def opens_early(self) -> bool:
        """Whether to open it before an input has inferred its definition. Its writer must go by that of each batch."""
        return False

    @property
    def most_rows(self) -> int:
        """The most rows that its writer is given at once. They are sent again together if that fails."""
        return 1_000
