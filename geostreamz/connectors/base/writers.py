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
    """A writer with an event loop of its own, which goes on between writes."""

    def __init__(self, name: str) -> None:
        self._background = LoopThread(f"geostreamz output: {name}")
        self._connection = AsyncExitStack()

    @abstractmethod
    async def open(self, exits: AsyncExitStack) -> None:
        """Connect. What is put in `exits` is closed before the next try, and at the end."""

    @abstractmethod
    async def send(self, batch: Batch) -> Problems:
        """Do as `write`, for one row or more."""

    def check_connection(self) -> None:
        """Raise a `LinkError` if the other side is known to have gone. It is asked before each write, and when idle."""

    def connect(self) -> None:
        self._background.run(self._connection.aclose)
        self._background.run(partial(self.open, self._connection))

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
    """The answers for the batch in hand."""

    def __init__(self) -> None:
        self._batch: Batch | None = None
        self._answers: dict[int, str | None] = {}

    def waiting(self, batch: Batch) -> list[int]:
        """Return the rows of `batch` that have no answer yet."""
        if batch is not self._batch:
            self._batch, self._answers = batch, {}
        return [row for row in range(len(batch)) if row not in self._answers]

    def has_answer(self, row: int) -> bool:
        """Tell whether a row is confirmed or refused."""
        return row in self._answers

    def answer(self, row: int, refusal: str | None = None) -> None:
        """Note that a row is confirmed, or why it is refused."""
        self._answers[row] = refusal

    def problems(self) -> Problems:
        """Return the refusals."""
        return problems_of({row: reason for row, reason in self._answers.items() if reason})
