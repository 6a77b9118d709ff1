"""How far an input has read a query that is in the order of one column."""

import hashlib
import time
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import date, datetime
from decimal import Decimal
from itertools import accumulate, groupby
from typing import Any, NamedTuple

from geostreamz.connectors.sql.results import Row
from geostreamz.events.convert.values import convert_objects
from geostreamz.events.field import Field
from geostreamz.messages import Error

MOST_ROWS_READ_AGAIN = 10_000
_FURTHEST_EAST = 14 * 3600  # seconds by which a time with no zone can be ahead of UTC
_FROM_TEXT: dict[str, Callable[[str], Any]] = {"int": int, "float": float, "str": str, "Decimal": Decimal}
_FROM_TEXT |= {"datetime": datetime.fromisoformat, "date": date.fromisoformat}


class OrderColumn(NamedTuple):
    """The column by which rows are read, and the others that tell two rows of one value apart."""

    place: int
    date: Field | None
    """How its values are read, if they are times."""
    compared: Sequence[int]
    """The places of the columns that tell rows apart."""
    has_key: bool


class _SameValue(NamedTuple):
    """The rows that have one value in the column."""

    value: Any
    first_read: float
    """When the first of them was, in seconds since 1970."""
    digests: list[str]


class StudiedPage(NamedTuple):
    """The rows of a page that are new, and what to remember of the page once they are handed over."""

    new: Sequence[Row]
    groups: dict[str, _SameValue]
    is_whole: bool
    """Whether `groups` begin at the page's first row."""


class QueryPosition:
    """The value from which a query is read, and digests of the rows from there on that have been handed over.

    Transactions commit out of order, so that value stays behind the newest. Each poll reads the rows between again.
    Give it each page of a poll, in order and with all the rows of each value, between `begin` and `finish`.
    """

    def __init__(self, saved: Any, overlap: float) -> None:
        kind, text = (saved and saved["since"]) or ("", "")
        self.since: Any = _FROM_TEXT[kind](text) if kind else None
        self.compared: list[str] = saved.get("compared", []) if saved else []
        """The columns that digests are made of, when there is no key. They stay the same when the table gains one."""
        self._overlap, self._began = overlap, 0.0
        self._unmet: dict[str, list[Any]] = saved["seen"] if saved else {}  # those that this poll has not come to
        self._met: dict[str, _SameValue] = {}

    def saved(self) -> dict[str, Any]:
        """Return it as JSON values."""
        met = {text: [group.first_read, *group.digests] for text, group in self._met.items()}
        since = None if self.since is None else [type(self.since).__name__, str(self.since)]
        return {"since": since, "seen": met | self._unmet, "compared": self.compared}

    def begin(self) -> None:
        """Begin a poll."""
        self._unmet, self._met, self._began = self.saved()["seen"], {}, time.time()

    def study(self, rows: Sequence[Row], column: OrderColumn, following: int) -> StudiedPage:
        """Find the new rows of a page, which at least so many are `following`. This changes nothing."""
        values, now = [row[column.place] for row in rows], round(time.time(), 3)
        for kind in {
            type(value).__name__ for value in (values[0], values[-1]) if value is not None
        } - _FROM_TEXT.keys():
            raise Error(f"incremental: its values should be numbers, times or text, not of the type {kind}.")
        # Most rows of a backlog are not read again, and need no digest.
        start = min(
            len(rows) - max(MOST_ROWS_READ_AGAIN - following, 1), _count_until(values, column, now + _FURTHEST_EAST) - 1
        )
        start = 0 if self._unmet or start < 0 else values.index(values[start])
        new, groups = list(rows[:start]), dict[str, _SameValue]()
        for text, same in groupby(rows[start:], lambda row: str(row[column.place])):
            members = list(same)
            digests = [_digest([row[at] for at in column.compared]) for row in members]
            first_read, *before = self._unmet.get(text) or [now]
            if text in groups:  # the database holds two spellings equal, as 1.0 and 1.00, and has mixed them
                before = list((Counter(before) - Counter(groups[text].digests)).elements())
            if not before:
                new += members
            elif column.date or column.has_key or len(members) + len(before) > 2:  # a changed row keeps its id
                new += _not_among(members, digests, before)
            digests += groups[text].digests if text in groups else []
            groups[text] = _SameValue(members[0][column.place], first_read, digests)
        return StudiedPage(new, groups, start == 0)

    def move_past(self, page: StudiedPage, column: OrderColumn) -> None:
        """Note that a page has been handed over."""
        self._met = self._met | page.groups if page.is_whole else page.groups
        self._unmet = {text: seen for text, seen in self._unmet.items() if text not in page.groups}
        groups = list(self._met.values())
        ends = list(accumulate(len(group.digests) for group in groups))
        too_many = bisect_right(ends, ends[-1] - MOST_ROWS_READ_AGAIN)
        sound = _count_until([group.value for group in groups], column, time.time() + _FURTHEST_EAST)
        if (first := max(min(too_many, sound - 1), 0)) or not page.is_whole:
            self._forget_before(first)

    def finish(self, column: OrderColumn) -> None:
        """End a poll that has read every page. A time in the future must not hide the rows that come before it."""
        groups, self._unmet = list(self._met.values()), {}
        past = groups[: _count_until([group.value for group in groups], column, self._began)]
        if not column.date:
            past = past[: _count_of_past_numbers([group.value for group in past], self._began)]
        if settled := [at for at, group in enumerate(past) if group.first_read <= self._began - self._overlap]:
            self._forget_before(settled[-1])

    def _forget_before(self, first: int) -> None:
        kept = list(self._met.items())[first:]
        self._met, self.since = dict(kept), None if kept[0][1].value == "" else kept[0][1].value


def _count_until(values: Sequence[Any], column: OrderColumn, seconds: float) -> int:
    """Return how many of these rising values are no times after `seconds` since 1970.

    Nor do those count that sort after all others: an infinite time, which is null here, and text among numbers.
    """
    end, has_numbers = len(values), bool(values) and isinstance(values[0], int | float)
    while end and (values[end - 1] in (None, "") or (has_numbers and isinstance(values[end - 1], str))):
        end -= 1

    def is_later(value: Any) -> bool:
        found = convert_objects([value], column.date)[0][0].value if column.date else None
        return found is not None and found > seconds * 1e6

    return bisect_right(values, False, hi=end, key=is_later) if end and is_later(values[end - 1]) else end


def _count_of_past_numbers(values: Sequence[Any], seconds: float) -> int:
    """Return how many of these rising values cannot be later times, in seconds since 1970 or in thousandths of those.

    They may as well be ids. Those are then read again for longer, which does no harm.
    """
    unit = 0
    for at, value in enumerate(values):
        if isinstance(value, int | float | Decimal) or (isinstance(value, str) and value.isdecimal()):
            number = float(value)
            unit = unit or next((unit for unit in (10**9, 10**6, 10**3, 1) if number >= 1e8 * unit), 0)
            if unit and number > seconds * unit:
                return at
    return len(values)


def _not_among(rows: Sequence[Row], digests: Sequence[str], before: Sequence[str]) -> list[Row]:
    """Return the rows that were not there before. Two rows may be just the same."""
    left, new = Counter(before), []
    for row, digest in zip(rows, digests, strict=True):
        left[digest] -= 1
        if left[digest] < 0:
            new.append(row)
    return new


def _digest(values: Row) -> str:
    return hashlib.blake2b("\x1f".join(map(str, values)).encode(errors="replace"), digest_size=8).hexdigest()
