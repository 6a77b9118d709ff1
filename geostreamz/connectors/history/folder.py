"""The layout of a history's folder. docs/state-format.md describes it."""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from geostreamz.events.batch import AFTER_ALL, NO_TIME, as_microseconds
from geostreamz.events.columns import plain
from geostreamz.events.convert.dates import DAY
from geostreamz.events.convert.values import convert
from geostreamz.events.definition import Definition
from geostreamz.formats.parquet import GeoParquetLayout
from geostreamz.messages import Error
from geostreamz.storage import files

VERSION = 1
# Readers of a folder of Parquet pass over names that begin with _, and patterns over those with another suffix.
HEADER, LOCK, NEWEST, DRAFT = "_history.json", "_history.lock", "_newest", "_draft"
FIELDS = "0.parquet"  # it has no rows, and comes first, which is where readers of a folder look for its fields
SPANS = (64, 8, 1)
"""The days that summaries cover. Each begins at a multiple of its span."""
FULL_ROWS = 30_000
"""New rows are merged into their day's last part until it has this many."""
REMOVED = "_removed"
"""The field that a history gains with its first removal."""
_NOTE = b"geostreamz"
_DAY_NAME, _PART_NAME = re.compile(r"\d{4}-\d\d-\d\d"), re.compile(r"\d{6,}\.parquet")
_FIRST_DAY = date(1970, 1, 1)


class Write(NamedTuple):
    """A stretch of a part's rows: the run that wrote them, the number of its last write among them, and their count."""

    run: str
    number: int
    rows: int


@dataclass
class Part:
    """One file of a history, as it was when it was opened. A writer may put another in its place meanwhile."""

    path: Path
    file: pq.ParquetFile
    first: int
    last: int
    """The least and the greatest time."""
    fields: int
    """How many of the history's fields it has."""
    writes: list[Write]
    is_shared: bool
    """Whether other parts were being written at the same time, so that those before it may hold later writes."""

    def __len__(self) -> int:
        return int(self.file.metadata.num_rows)

    @property
    def number(self) -> int:
        """Its place among the parts of its day, or 0 for a summary."""
        return int(self.path.stem) if _PART_NAME.fullmatch(self.path.name) else 0

    def read(self, definition: Definition, names: Sequence[str] | None = None) -> pa.RecordBatch:
        """Return its rows under the history's definition, or only some fields."""
        held, names = list(definition.fields)[: self.fields], list(names or definition.fields)
        with _reading(self.path):
            table = self.file.read([name for name in names if name in held], use_threads=False)
            columns = [plain(table[name]) if name in held else pa.nulls(len(self)) for name in names]
        fields = map(definition.__getitem__, names)
        return pa.record_batch(
            [
                column if column.type == field.arrow_type else convert(column, field)[0]
                for column, field in zip(columns, fields, strict=True)
            ],
            names,
        )


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, PermissionError):
        raise
    except (pa.ArrowException, OSError, ValueError, LookupError, TypeError):
        raise Error(
            f"{path} is damaged. It is left as it is. Restore it from a copy, or move it away to do without its rows."
        ) from None


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Part]:
    """Open a part."""
    with contextlib.ExitStack() as stack:
        with _reading(path):
            file = pq.ParquetFile(stack.enter_context(pa.OSFile(str(path))), page_checksum_verification=True)
            note = json.loads(file.metadata.metadata[_NOTE])
            writes = [Write(*own) for own in note["writes"]]
            part = Part(path, file, note["first"], note["last"], note["fields"], writes, note.get("shared", False))
        yield part


class HistoryFolder:
    """A history on the disk. Each change to it is one file that appears, is replaced or goes."""

    def __init__(self, path: Path, draft: str = DRAFT) -> None:
        """`draft` is the file within it in which changes are prepared."""
        self.path, self._draft = path, path / draft

    @property
    def exists(self) -> bool:
        """Whether a history has been begun there."""
        return (self.path / HEADER).is_file()

    @cached_property
    def definition(self) -> Definition:
        """The definition of its rows, with every field that any has had."""
        if not self.exists:
            raise Error(f"there is no history in {self.path}. A history output makes one.")
        try:
            header = json.loads((self.path / HEADER).read_bytes())
            if (version := header["version"]) <= VERSION:
                return Definition(**header["definition"])
        except (ValueError, LookupError, TypeError):
            raise Error(f"{self.path / HEADER} is damaged. It is left as it is.") from None
        raise Error(f"{self.path} was written by a newer geostreamz, in format {version}. Upgrade geostreamz.")

    def days(self, start: int = NO_TIME, end: int = AFTER_ALL) -> list[int]:
        """Return the days since 1970 that have a folder, and some time from `start` and before `end`."""
        names = (child.name for child in self.path.iterdir() if _DAY_NAME.fullmatch(child.name))
        days = ((date.fromisoformat(name) - _FIRST_DAY).days for name in names)
        return sorted(day for day in days if start // DAY <= day and day * DAY < end)

    def folder_of(self, day: int) -> Path:
        """Return the folder of a day."""
        return self.path / (_FIRST_DAY + timedelta(days=day)).isoformat()

    def summary_of(self, day: int, span: int) -> Path:
        """Return the file for each track's last row in the span of days that has this one."""
        return self.folder_of(day) / NEWEST if span == 1 else self.path / f"{NEWEST}_{span}_{day // span}"

    def paths(self, day: int) -> list[Path]:
        """Return a day's parts, in the order in which they were begun."""
        with contextlib.suppress(FileNotFoundError):
            found = (child for child in self.folder_of(day).iterdir() if _PART_NAME.fullmatch(child.name))
            return sorted(found, key=lambda path: int(path.stem))
        return []

    def parts(self, day: int, *, backwards: bool = False) -> Iterator[Part]:
        """Open a day's parts one at a time. One that has just been retired is passed over."""
        for path in self.paths(day)[:: -1 if backwards else 1]:
            with contextlib.suppress(FileNotFoundError), opened(path) as part:
                yield part

    def define(self, definition: Definition) -> None:
        """Begin the history, or give it more fields."""
        header = {"version": VERSION, "definition": json.loads(definition.to_json())}
        files.make_folder(self.path)
        if self.exists:
            pq.write_table(GeoParquetLayout(definition).schema.empty_table(), self._draft)
            self._publish(self.path / FIELDS)
        self._draft.write_text(json.dumps(header, indent=2), encoding="utf-8")
        self._publish(self.path / HEADER)
        self.__dict__["definition"] = definition
        self.__dict__.pop("_layout", None)

    def write(self, path: Path, rows: pa.RecordBatch, writes: Sequence[Write], *, is_shared: bool = False) -> None:
        """Make a file hold these rows, whole or not at all."""
        times, layout = as_microseconds(rows[str(self.definition.time)]), self._layout
        note: dict[str, Any] = {"first": int(times.min()), "last": int(times.max()), "fields": rows.num_columns}
        schema = layout.schema.with_metadata(
            (layout.schema.metadata or {}) | {_NOTE: json.dumps(note | {"writes": writes, "shared": is_shared})}
        )
        # Dictionaries of numbers and points cost more time than they save room.
        texts = [field.name for field in schema if field.type == pa.string()]
        options = {"compression": "zstd", "write_page_checksum": True, "use_dictionary": texts}
        with pq.ParquetWriter(self._draft, schema, **options) as writer:
            writer.write_batch(layout.stored(rows))
        files.make_folder(path.parent)
        self._publish(path)

    def _publish(self, path: Path) -> None:
        files.sync(self._draft)
        self._draft.replace(path)
        files.sync(path.parent)

    @cached_property
    def _layout(self) -> GeoParquetLayout:
        return GeoParquetLayout(self.definition)
