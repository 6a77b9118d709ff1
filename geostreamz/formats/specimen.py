"""A source to try definitions on, which tells what is wrong field by field where an input would just refuse."""

import os
import time
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import chain
from typing import Any

import pandas as pd
import pyarrow as pa

from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.events.names import match_names, spellings, values_under
from geostreamz.formats.decode.chunks import (
    SAMPLE_SIZE,
    RawColumns,
    RejectedRecord,
    TypedRecords,
    axes_from_geometry,
    convert_raw,
    raw_values,
)
from geostreamz.formats.decode.numbered_columns import last_numbered
from geostreamz.formats.decode.records import check_crs, scan_records, type_rows
from geostreamz.formats.format import Format
from geostreamz.formats.frames import as_pandas, scan_frame
from geostreamz.formats.infer.format_detection import detect_formats
from geostreamz.formats.infer.sample import RecordSample
from geostreamz.formats.inference import infer_definition, rough_definition
from geostreamz.formats.json.format import Json
from geostreamz.formats.json.wrappers import RecordPath, record_paths
from geostreamz.formats.registry import as_format, format_for
from geostreamz.formats.to_frames import to_pandas
from geostreamz.locations import Location
from geostreamz.messages import Error, about, suggest

_LOOKED_AT = 500
_TEXT = Field(type="string")


@dataclass
class Trial:
    """The result of trying a definition on up to 10,000 records."""

    rows: pd.DataFrame
    """The first rows that pass."""
    passed: int
    """How many pass."""
    refused: list[RejectedRecord]
    """Those that do not, each with its `position`, `record` and `reason`."""
    problems: dict[str, str] = field(default_factory=dict)
    """By field, what keeps an input from reading the source. `rows` has such a field as text, or not at all."""
    crs_problem: str = ""
    """Why the coordinates cannot be in the definition's CRS."""
    absent: list[str] = field(default_factory=list)
    """The fields that no record has, which are null."""
    unread: list[str] = field(default_factory=list)
    """The names in the source that the definition leaves out."""


class Specimen:
    """A file, a DataFrame or a list of dicts to try definitions on.

    Examples
    --------
    >>> buses = Specimen([{"speed": "12"}, {"speed": "fast"}])
    >>> buses.values("speed")
    ['12', 'fast']
    >>> buses.trial(Definition(fields={"speed": "double"})).refused[0].reason
    "speed: 'fast' is not a number."
    """

    def __init__(self, source: Any, format: Any = None) -> None:
        self._source = source = as_pandas(source)
        self.format: Format | None = None
        """The format of a file, with what was found from the file, such as its encoding, as options."""
        if isinstance(source, str | os.PathLike):
            with about(""):
                self._source = Location.of(source).fetched()
            self.format = format_for(self._source, None if format is None else as_format(format))
            with suppress(Error):  # any use of the records meets it again
                self.format = self.format.settled(self._source)
        elif isinstance(source, bytes) or not (isinstance(source, Sequence) or hasattr(source, "columns")):
            raise Error(f"a sample is a path, a DataFrame or a list of dicts, not {type(source).__name__}.")
        self._as_given: RecordSample | None = None

    def record_paths(self) -> list[RecordPath]:
        """Return where the records of a JSON file could be. Other sources have no such places."""
        if not isinstance(self.format, Json) or self.format.feature_format(self._source):
            return []
        return [place for place in record_paths(self._source, self.format.encoding) if place.records != 0]

    @property
    def columns(self) -> list[str]:
        """The columns or the keys of its records."""
        return list(self._sample().columns)

    def values(self, name: str, *members: str, most: int = 5) -> list[str]:
        """Return the first distinct values of a field of this name, or of a member within it, as text."""
        self._sample().add_members([name])
        columns = self._sample().columns
        found = match_names([name], columns)
        values = columns[found[name]][:_LOOKED_AT] if found else []
        for member in members:
            items = chain.from_iterable(value if isinstance(value, list) else [value] for value in raw_values(values))
            groups = [item for item in items if isinstance(item, Mapping)]
            values = values_under(groups, member, spellings([member], set(chain.from_iterable(groups)))[member])
        return list(dict.fromkeys(convert_raw(values, _TEXT)[0].drop_null().to_pylist()))[:most]

    def infer(self, name: str | None = None) -> Definition:
        """Infer a definition and guess its roles. What the records leave unclear stays open, for `trial` to tell."""
        try:
            return infer_definition(self._source, name=name, format=self.format, guess_roles=True)
        except Error:
            if not self._sample().count:
                raise
            return rough_definition(
                self._sample(), name or (self.format and Location.of(self._source).stem) or "events"
            )

    def trial(self, definition: Definition, *, rows: int = 50, max_ahead: timedelta = timedelta(minutes=10)) -> Trial:
        """Read the first records as an input would, and keep the first `rows` of those that pass."""
        trial = self._trial(definition, rows, max_ahead)
        names = dict(zip(definition.as_read.fields, definition.fields, strict=True))
        trial.absent = [names[column] for column in trial.absent]
        trial.problems = {names[column]: problem for column, problem in trial.problems.items()}
        return trial

    def _trial(self, named: Definition, rows: int, max_ahead: timedelta) -> Trial:
        problems = self._missing_columns(definition := named.as_read)
        if len(problems) == len(definition.fields):
            raise Error(f"the sample has none of the fields. It has: {', '.join(self._sample().columns):.200}.")
        readable = definition.keeping([name for name in definition.fields if name not in problems])
        spelt, sample = self._settled(readable, problems)
        absent = [name for name in spelt.fields if sample.count and name not in sample.columns]
        for name in set(absent) & set(spelt.role_fields):
            problems[name] = f"no record has the field {name!r}. {suggest(name, sample.unknown or sample.columns)}"
        parts = self._parsed(spelt, int((time.time() + max_ahead.total_seconds()) * 1e6))
        own = dict(zip(definition.fields, named.fields, strict=True))
        fields = {own[name]: field if name in problems else named[own[name]] for name, field in spelt.fields.items()}
        shown = Definition(fields=fields) if named.renamed else spelt
        data = pa.Table.from_batches([part.under(shown.fields).data for part in parts], shown.arrow_schema)
        passed = sum(int((part.positions <= SAMPLE_SIZE).sum()) for part in parts)
        refused = [reject for part in parts for reject in part.refused if reject.position <= SAMPLE_SIZE]
        trial = Trial(
            to_pandas(data[: min(rows, passed)], shown), passed, refused, problems, "", absent, sample.unknown
        )
        try:
            check_crs(sample.columns, spelt)
        except Error as error:
            trial.crs_problem = str(error)
        return trial

    def _missing_columns(self, definition: Definition) -> dict[str, str]:
        (sample := self._sample()).add_members(definition.dotted)
        if sample.kind == "json" or (last_numbered(sample.columns) and not last_numbered(definition.fields)):
            return {}
        found = match_names(definition.fields, sample.columns)
        filled = set(axes_from_geometry(definition, sample.columns)) | {definition.geometry}
        others = [name for name in sample.columns if name not in found.values()]
        return {
            name: f"there is no column {name!r}. {suggest(name, others or sample.columns)}"
            for name in definition.fields
            if name not in found and not (sample.geometries and name in filled)
        }

    def _settled(self, definition: Definition, problems: dict[str, str]) -> tuple[Definition, RecordSample]:
        """Settle the spellings. A field whose spelling is unclear goes in `problems`, and is read as text."""
        while True:
            with closing(self._scan(definition)) as parts:
                sample = RecordSample(parts)
                try:
                    return detect_formats(definition, sample), sample
                except Error as error:
                    named = [name for name in definition.fields if str(error).startswith(f"{name}: ")]
                    if not named or (name := max(named, key=len)) in problems:
                        raise
                    problems[name] = str(error).removeprefix(f"{name}: ")
            fields = {**definition.fields, name: _TEXT}
            others = [other for other in fields if other != name]
            definition = definition.keeping(others).copy(fields=fields) if others else Definition(fields=fields)

    def _parsed(self, definition: Definition, latest: int) -> list[TypedRecords]:
        parsed = []
        with closing(self._scan(definition)) as parts:
            for part in parts:
                parsed.append(type_rows(part, definition, latest=latest))
                if sum(map(len, parsed)) >= SAMPLE_SIZE:
                    break
        return parsed

    def _sample(self) -> RecordSample:
        if self._as_given is None:
            with closing(self._scan(None)) as parts:
                self._as_given = RecordSample(parts)
        return self._as_given

    def _scan(self, definition: Definition | None) -> Generator[RawColumns, None, None]:
        scan = self.format.scan if self.format else scan_records if isinstance(self._source, Sequence) else scan_frame
        yield from scan(self._source, definition)
