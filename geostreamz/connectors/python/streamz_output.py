"""Hand events to a user's own streamz graph."""

from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from geostreamz.contracts.output import Output, Writer, WriterContext
from geostreamz.contracts.python_objects import UserStream
from geostreamz.events.batch import Batch
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.formats.decode.records import to_records
from geostreamz.formats.to_frames import to_pandas
from geostreamz.messages import describe


class Streamz(Output):
    """An output that emits events on a `streamz.Stream`, from a thread of its own.

    If the stream raises, the events that it was given in that call are rejected.
    """

    positional = "stream"

    type: Literal["streamz"] = "streamz"
    stream: UserStream
    """The stream."""
    per: Literal["frame", "record"] = "frame"
    """What it emits: DataFrames, or a dict for each event."""

    if TYPE_CHECKING:  # pydantic would tell type checkers that it takes keywords only

        def __init__(self, stream: Any, **options: Any) -> None: ...

    @property
    def destination(self) -> str:
        return "streamz"

    def open(self, context: WriterContext) -> Writer:
        return StreamzWriter(self)


class StreamzWriter(Writer):
    """The writer of a streamz output."""

    def __init__(self, output: Streamz) -> None:
        self._output = output

    def write(self, batch: Batch) -> Problems:
        if not len(batch):
            return NO_PROBLEMS
        if self._output.per == "frame":
            reason = self._emit(to_pandas(batch.data, batch.definition))
            return Problems.where(np.full(len(batch), bool(reason)), reason)
        reasons = [self._emit(record) for record in to_records(batch.data, batch.definition)]
        return Problems(np.flatnonzero([bool(reason) for reason in reasons]), list(filter(None, reasons)))

    def _emit(self, item: object) -> str:
        try:
            self._output.stream.emit(item)
        except (Exception, SystemExit) as error:  # noqa: BLE001 - the user's graph may raise anything
            return describe(error)
        return ""
