"""Replay what an input recorded."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import pyarrow as pa

from geostreamz.contracts.input import RangedInput
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import TypedRecords
from geostreamz.locations import Location
from geostreamz.messages import Error
from geostreamz.storage.entries import Entry, whole
from geostreamz.storage.log import read_log, segments
from geostreamz.storage.record_table import clocks_of, from_record_table, refitted
from geostreamz.storage.recordings import HEADER, RecordingHeader


class Recording(RangedInput):
    """A replay of what an input with ``record`` received: in its order, by its clock, with outages and fence edits."""

    positional = "path"
    carries_several: ClassVar[bool] = True

    type: Literal["recording"] = "recording"
    path: Location
    """The recording's folder."""

    if TYPE_CHECKING:  # pydantic would tell type checkers that it takes keywords only

        def __init__(self, path: str | PathLike[str], **options: Any) -> None: ...

    @property
    def files(self) -> tuple[Path, ...]:
        return self.path.path / HEADER, *segments(self.path.path).values()

    @property
    def is_simulated(self) -> bool:
        return True

    def watches(self, path: Path) -> bool:
        return path.is_relative_to(self.path.path.resolve())

    def infer(self, **choices: Any) -> Definition:
        if (definition := RecordingHeader.read(self.path.path).definition) is None:
            raise Error(f"the recording {self.path} has no events yet.")
        return definition

    def check(self, definition: Definition) -> None:
        recorded = self.infer()
        if self.loop:
            raise Error("a recording cannot loop. Write its events to a file, and loop that.")
        for name in (name for name in definition.role_fields if name not in recorded):
            raise Error(f"the field {name!r} was not recorded. Those that were: {', '.join(recorded.fields)}.")

    def scan(self, definition: Definition, *, only: str | None, latest: int) -> Iterator[TypedRecords]:
        first = 1
        for entry, _, _ in read_log(self.path.path):
            if "records" in entry.tables:
                parsed, _ = from_record_table(self.records_in(entry, definition), definition, first)
                first += len(parsed)
                yield parsed

    def records_in(self, entry: Entry, definition: Definition) -> pa.RecordBatch:
        """Return the records of an entry that came within its range."""
        records, (start, end) = refitted(whole(entry.tables["records"]), definition), self.range
        if self.start or self.end:
            clocks = clocks_of(records)
            return records.filter((clocks >= start) & (clocks < end))
        return records
