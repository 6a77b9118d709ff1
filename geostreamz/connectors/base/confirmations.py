"""Which rows of a batch a broker has answered for, so that a second try sends only the others."""

import numpy as np

from geostreamz.events.batch import Batch
from geostreamz.events.problems import Problems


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
