"""Reads a journal: its records, and the marks that stand among them.

Each entry has a ``kind``, and the stamps ``first`` and ``last``:

records    a ledger or a post, perhaps with the ``position`` at which the source goes on
down, up   the source's health, from that stamp on
lost       the service took nothing from ``first`` to ``last``, which is no silence of any track
"""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from geostreamz.events.batch import NO_TIME, Integers
from geostreamz.runtime.sources.live.posts import Post, Stored, stored_in
from geostreamz.storage.log import LogOffset, read_log
from geostreamz.storage.record_table import clocks_of


@dataclass
class _Ahead:
    """An entry that has been read, or what is left of it."""

    metadata: Mapping[str, Any]
    place: LogOffset
    first: int
    records: Stored | None = None
    clocks: Integers | None = None


class Stretch(NamedTuple):
    """What a journal holds up to some stamp."""

    records: list[Stored]
    clock: int
    """The clock at its end."""
    news: tuple[bool, int, int] | None
    """If anything has changed: whether the source is down, since when it is so, and the time lost."""


class JournalReader:
    """A mark always begins a tick, so steps hear of it at the same place however often the journal is read."""

    def __init__(self, folder: Path, saved: Mapping[str, Any], batch_rows: int) -> None:
        self.end = self._next = LogOffset(*saved["place"])
        """How far the journal is on the disk. Its writer sets this."""
        self.position = saved["position"]
        self._reached: int = saved["reached"]
        self._down_since: int | None = saved["down_since"]
        self._folder, self._batch_rows = folder, batch_rows
        self._ahead: deque[_Ahead] = deque()
        self._rows_ahead = 0
        self._fresh: dict[LogOffset, tuple[Mapping[str, Any], Stored | None, LogOffset]] = {}

    @staticmethod
    def at_start() -> dict[str, Any]:
        """Return what `save` would give before the first entry."""
        return {"place": LogOffset(), "position": None, "reached": 0, "down_since": None}

    def save(self) -> dict[str, Any]:
        """Return its part of a checkpoint."""
        place = self._ahead[0].place if self._ahead else self._next
        return {"place": place, "position": self.position, "reached": self._reached, "down_since": self._down_since}

    def offer(
        self, metadata: Mapping[str, Any], records: Stored | None, place: LogOffset, following: LogOffset
    ) -> None:
        """Take an entry that has just been stored, so that it need not be read back. Do so before `end` moves."""
        self._fresh[place] = metadata, records, following

    def first_stamp(self) -> int | None:
        """Return the stamp of the next thing in it."""
        self._read_ahead()
        return self._ahead[0].first if self._ahead else None

    def limit(self, now: int) -> int:
        """Return the stamp up to which it can give one tick."""
        self._read_ahead()
        room = self._batch_rows
        for each in self._ahead:
            if each.clocks is None:
                if each is not self._ahead[0] or self._reached < each.first - 1:
                    return min(now, each.first - 1)
            elif len(each.clocks) > room:
                return min(now, max(int(each.clocks[room]) - 1, self._ahead[0].first))
            else:
                room -= len(each.clocks)
        return now if self._next >= self.end else min(now, self._ahead[-1].metadata["last"])

    def take(self, cut: int, clock: int) -> Stretch:
        """Go on to the stamp `cut`, from a tick that ended at `clock`."""
        records: list[Stored] = []
        news = None
        while self._ahead and (each := self._ahead[0]).first <= cut:
            if each.records is None or each.clocks is None:
                news = self._pass_mark(each.metadata, news[2] if news else 0) or news
                clock = max(clock, each.metadata["last"])
            elif isinstance(each.records, Post):
                records.append(each.records)
                clock, self._rows_ahead = max(clock, each.first), self._rows_ahead - len(each.clocks)
            elif count := int(np.searchsorted(each.clocks, cut, "right")):
                records.append(each.records[:count])
                clock, self._rows_ahead = max(clock, int(each.clocks[count - 1])), self._rows_ahead - count
                if count < len(each.clocks):
                    each.records, each.clocks = each.records[count:], each.clocks[count:]
                    each.first = int(each.clocks[0])
                    break
            self.position = each.metadata.get("position", self.position)
            self._ahead.popleft()
        self._reached = max(self._reached, cut)
        return Stretch(records, max(clock, NO_TIME if self._down_since else cut), news)

    def _pass_mark(self, metadata: Mapping[str, Any], lost: int) -> tuple[bool, int, int] | None:
        kind, was_down = metadata["kind"], self._down_since is not None
        if kind == "records" or kind == ("down" if was_down else "up"):
            return None
        lost += metadata["last"] - (self._down_since or metadata["first"])
        down = kind == "down" or (kind == "lost" and was_down)
        self._down_since = metadata["last"] if down else None
        return down, metadata["last"], lost

    def _read_ahead(self) -> None:
        end = self.end
        while self._next < end and self._rows_ahead <= self._batch_rows and self._next in self._fresh:
            metadata, records, self._next = self._fresh.pop(place := self._next)
            self._note(metadata, records, place)
        if self._next >= end or self._rows_ahead > self._batch_rows:
            return
        for entry, place, self._next in read_log(self._folder, self._next, end):  # noqa: B020
            self._fresh.pop(place, None)
            self._note(entry.metadata, stored_in(entry), place)
            if self._rows_ahead > self._batch_rows:
                return
        self._next = end

    def _note(self, metadata: Mapping[str, Any], records: Stored | None, place: LogOffset) -> None:
        if records is None:
            self._ahead.append(_Ahead(metadata, place, metadata["first"]))
            return
        if isinstance(records, Post):
            clocks = np.full(metadata["rows"] if records.stamp > self._reached else 0, records.stamp)
        else:
            if metadata["first"] <= self._reached:
                records = records[np.searchsorted(clocks_of(records), self._reached, "right") :]
            clocks = clocks_of(records)
        if len(clocks):
            self._ahead.append(_Ahead(metadata, place, int(clocks[0]), records, clocks))
            self._rows_ahead += len(clocks)
