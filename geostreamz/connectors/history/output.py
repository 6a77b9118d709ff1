"""The history output."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from geostreamz.connectors.history.folder import LOCK, HistoryFolder
from geostreamz.connectors.history.writer import (
    HistoryWriter,
    WorkerHistoryWriter,
    stored_definition,
    widened_definition,
)
from geostreamz.contracts.durations import Duration, microseconds
from geostreamz.contracts.output import Output, UpstreamInfo, Writer, WriterContext
from geostreamz.events.definition import Definition
from geostreamz.locations import Location
from geostreamz.messages import Error

_SECONDS_BETWEEN_WRITES = 3.0


class History(Output):
    """An output that keeps every row, as GeoParquet in a folder for each day, for ``gs.History`` to query."""

    positional = "path"
    most_gathered: ClassVar[int] = 200_000

    type: Literal["history"] = "history"
    path: Location
    """The history's folder. Rows are added to those that are there."""
    keep_for: Duration | None = None
    """How long to keep rows, such as ``90d``. For good unless set."""

    if TYPE_CHECKING:  # pydantic would tell type checkers that it takes keywords only

        def __init__(self, path: str | PathLike[str], **options: Any) -> None: ...

    @property
    def hint(self) -> str:
        return self.path.stem

    @property
    def destination(self) -> str:
        return f"history {self.path.path.resolve()}"

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.path.path.resolve(),)

    @property
    def lock_file(self) -> Path:
        return self.path.path.resolve() / LOCK

    def seconds_to_gather(self, upstream: UpstreamInfo) -> float:
        return _SECONDS_BETWEEN_WRITES

    def shared_key(self, definition: Definition) -> tuple[str, ...] | None:
        return (definition.track_id,) if definition.track_id else ()

    def check(self, definition: Definition | None, upstream: UpstreamInfo) -> None:
        if self.path.is_url:
            raise Error("path: a history is a folder on this machine, not a URL.")
        folder, path = HistoryFolder(self.path.path), self.path.path
        if not folder.exists and path.exists() and (path.is_file() or any(path.glob("[!_]*"))):
            raise Error(f"path: {path} is not a history. Name an empty or a new folder.")
        if definition and not definition.time and not upstream.live:
            raise Error(f"a history is kept by time, and {definition.name!r} has none. Give the definition time=.")
        if folder.exists:
            widened_definition(folder.definition, stored_definition(definition) if definition else folder.definition)

    def open(self, context: WriterContext) -> Writer:
        self.check(context.definition, context.upstream)
        if context.share:
            return WorkerHistoryWriter(self.path.path, context)
        return HistoryWriter(self.path.path, context, microseconds(self.keep_for) if self.keep_for else None)
