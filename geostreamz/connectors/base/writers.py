"""What the writers of outputs to other systems share: an event loop, and the answers to a batch."""

from abc import abstractmethod
from contextlib import AsyncExitStack
from functools import partial

import numpy as np

from geostreamz.contracts.output import Writer
from geostreamz.events.batch import Batch
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.formats.format import Format, TextFormat
from geostreamz.loop_thread import LoopThread
from geostreamz.messages import Error

ID_HEADER = "geostreamz-id"
"""What a message's header or property that holds the row's id is called."""


class AsyncWriter(Writer):
    """A writer with an event loop of its own, which goes on between writes and owns the connection."""

    def __init__(self, name: str, *, needs_add_reader: bool = False) -> None:
        self._background = LoopThread(f"geostreamz output: {name}", needs_add_reader=needs_add_reader)
        self._connection = AsyncExitStack()
        self._background.exits.push_async_exit(self._connection)

    @abstractmethod
    async def open(self, exits: AsyncExitStack) -> None:
        """Connect. What is put in `exits` is closed before the next try, and at the end."""

    @abstractmethod
    async def send(self, batch: Batch) -> Problems:
        """Do as `write`, for one row or more."""

    def check_connection(self) -> None:
        """Raise a `LinkError` if the other side is known to have gone. It is asked before each write, and when idle."""

    async def reopen(self) -> None:
        """Close any connection, and `open` another."""
        await self._connection.aclose()
        await self.open(self._connection)

    def connect(self) -> None:
        self._background.run(self.reopen)

    def write(self, batch: Batch) -> Problems:
        self.check_connection()
        return self._background.run(partial(self.send, batch)) if len(batch) else NO_PROBLEMS

    def close(self, complete: bool) -> None:
        try:
            self._background.run(self._connection.aclose)
        finally:
            self._background.close()


def check_lines(format: Format) -> None:
    """Refuse a format that cannot be written as lines of text."""
    format.check_writable()
    if not (isinstance(format, TextFormat) and "\n".encode(format.encoding).endswith(b"\n")):
        raise Error(f"format: it should be text in lines, such as jsonl or csv in UTF-8, not {format.type}.")


def problems_of(reasons: dict[int, str]) -> Problems:
    """Return reasons by row as `Problems`."""
    rows = sorted(reasons)
    return Problems(np.array(rows, np.int64), [reasons[row] for row in rows])


class Confirmations:
    """The other system's answers to the rows of one batch, so that a second try sends only the other rows."""

    def __init__(self) -> None:
        self._batch: Batch | None = None
        self.answers: dict[int, str | None] = {}
        """By row: None if it is confirmed, or else why it is refused."""

    def begin(self, batch: Batch) -> bool:
        """Begin a try at writing a batch, and tell whether it is the first."""
        if is_first := batch is not self._batch:
            self._batch = batch
            self.answers.clear()
        return is_first

    def waiting(self, batch: Batch) -> list[int]:
        """Do as `begin`, and return the rows that have no answer yet."""
        self.begin(batch)
        return [row for row in range(len(batch)) if row not in self.answers]

    def finish(self) -> Problems:
        """End the batch, and return its refusals."""
        self._batch = None
        return problems_of({row: reason for row, reason in self.answers.items() if reason})
