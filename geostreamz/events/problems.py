"""Which rows of a column went wrong, and why."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Problems:
    """The rows that went wrong, in rising order, each with one reason. False when there are none."""

    rows: NDArray[np.int64]
    reasons: Sequence[str]

    @classmethod
    def where(cls, wrong: NDArray[np.bool_], reason: str) -> "Problems":
        """Give one reason to each row that `wrong` marks."""
        rows = np.flatnonzero(wrong)
        return cls(rows, [reason] * len(rows))

    @classmethod
    def every(cls, count: int, reason: str) -> "Problems":
        """Give one reason to each of so many rows."""
        return cls(np.arange(count), [reason] * count)

    @classmethod
    def first_of(cls, several: Iterable["Problems"]) -> "Problems":
        """Join the problems of several columns. A row keeps the first reason given for it."""
        found = [problems for problems in several if problems]
        if len(found) < 2:
            return found[0] if found else NO_PROBLEMS
        reasons = [reason for problems in found for reason in problems.reasons]
        rows, first = np.unique(np.concatenate([problems.rows for problems in found]), return_index=True)
        return cls(rows, [reasons[index] for index in first])

    def prefixed(self, text: str) -> "Problems":
        """Put `text` before each reason."""
        return Problems(self.rows, [text + reason for reason in self.reasons])

    def valid_rows(self, count: int) -> NDArray[np.int64]:
        """Return the rows, of `count` in all, that have no problem."""
        return np.delete(np.arange(count), self.rows)

    def __len__(self) -> int:
        return len(self.rows)


NO_PROBLEMS = Problems(np.empty(0, np.int64), ())
