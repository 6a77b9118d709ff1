"""The tables of a GTFS timetable, in a zip or a folder."""

from collections.abc import Mapping
from pathlib import Path, PurePosixPath

import pyarrow as pa

from geostreamz.events.definition import Definition
from geostreamz.events.names import match_names
from geostreamz.formats.csv.format import Csv
from geostreamz.formats.decode.unpacking import data_sets_in, unzipped
from geostreamz.messages import Error, about


def _members(path: Path) -> dict[str, PurePosixPath | Path]:
    found = list(path.iterdir()) if path.is_dir() else data_sets_in(path) if path.suffix.lower() == ".zip" else []
    return {member.name.lower(): member for member in found}


def is_gtfs(path: Path) -> bool:
    """Tell whether a zip or a folder has a timetable in it."""
    return path.exists() and "stop_times.txt" in _members(path)


def read_table(path: Path, name: str, needed: Mapping[str, str], optional: Mapping[str, str] | None = None) -> pa.Table:
    """Return one of the tables, with these fields. It has no rows if its file is missing."""
    whole = Definition(name, fields={**needed, **(optional or {})})
    if not (member := _members(path).get(f"{name}.txt")):
        return pa.table(whole.no_rows)
    copy = None if isinstance(member, Path) else unzipped(path, member)
    file = copy.path if copy else Path(member)
    with about(f"{name}.txt"):
        format = Csv().settled(file)
        if not (sample := format.sample(file, None)).count:
            return pa.table(whole.no_rows)
        present = list(match_names(whole.fields, sample.columns))
        for missing in (column for column in needed if column not in present):
            raise Error(f"it has no column {missing!r}.")
        parts = list(format.read(file, whole.keeping(present)))
        for refused in (refused for part in parts for refused in part.refused):
            raise Error(f"record {refused.position}: {refused.reason}")
    table = pa.Table.from_batches([part.data for part in parts]).combine_chunks()
    return pa.concat_tables([pa.table(whole.no_rows), table], promote_options="default").combine_chunks()
