"""Converts the files of Field Enrichers. An export only names them, so they are looked for beside it."""

import re
from pathlib import Path

import pyarrow as pa

from geostreamz.events.convert.values import convert
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.formats.csv.format import Csv
from geostreamz.formats.decode.chunks import joined, raw_values
from geostreamz.formats.parquet import Parquet
from geostreamz.messages import Error, about
from geostreamz.tools.importers.geoevent.names import UniqueNames


class ExportedTables:
    """The lookup tables of an export, as Parquet, which keeps the types that a CSV's second line states."""

    def __init__(self, beside: Path, scratch: Path) -> None:
        """Steps are built on the copies in `scratch`, since nothing is written before all is converted."""
        self.files: dict[str, bytes] = {}
        self._beside, self._scratch, self._names = beside, scratch, UniqueNames()
        self._paths: dict[str, tuple[str, str]] = {}

    def path_of(self, store: str, written: str) -> str:
        """Return where a service file finds the table that GeoEvent had in the folder `store`."""
        source = self._beside / re.split(r"[/\\:]", written)[-1]
        if source.name not in self._paths:
            if not source.is_file():
                raise Error(
                    f"an export does not hold its table. Put {source.name} beside the export, and import again."
                )
            with about(f"its table {source.name}"):
                table = _as_parquet(source)
            path = f"tables/{self._names.take(source.stem)}.parquet"
            self.files[path], self._paths[source.name] = table, (f"{store}/{written}", path)
            (self._scratch / path).parent.mkdir(exist_ok=True)
            (self._scratch / path).write_bytes(table)
        origin, path = self._paths[source.name]
        if origin != f"{store}/{written}":
            raise Error(f"another folder has a table called {source.name} too. Rename one, in the export as well.")
        return path


def _as_parquet(source: Path) -> bytes:
    raw = joined(list(Csv(delimiter=",", skip=0).scan(source, None)))
    for refused in raw.refused:
        raise Error(f"record {refused.position}: {refused.reason}")
    fields, columns = {}, []
    for name, column in raw.columns.items():
        texts = pa.array(raw_values(column), pa.string())
        try:
            fields[name] = Field(str(texts[0] if len(texts) else "").strip().lower())
        except Error:
            raise Error(
                f"its second line should give each column's type, such as String, but {name} has none."
            ) from None
        values, problems = convert(texts[1:], fields[name])
        if problems:
            raise Error(f"record {problems.rows[0] + 1}: {name}: {problems.reasons[0]}")
        columns.append(values)
    return Parquet().as_document(pa.record_batch(columns, names=list(fields)), Definition(fields=fields))
