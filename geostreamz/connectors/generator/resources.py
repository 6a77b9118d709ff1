"""The lists, sets and maps that a generator's expressions draw on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import PlainValidator, StringConstraints, model_validator

from geostreamz.events.convert.texts import as_text
from geostreamz.events.convert.values import convert
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.formats.inference import infer_columns
from geostreamz.formats.registry import format_for
from geostreamz.locations import Location
from geostreamz.messages import Error, about
from geostreamz.options import Options

MOST_ITEMS = 1_000_000
MOST_FILE_BYTES = 16 << 20
"""Both limits are for all of a generator's resources together."""

_TABLES = (".csv", ".tsv", ".json", ".jsonl", ".geojson", ".parquet")
_Mark = Annotated[str, StringConstraints(min_length=1)]


class ResourceFile(Options):
    """A list, a set or a map in a file: a `column` of a table, or else the items of plain UTF-8 text."""

    path: Location
    """The file."""
    kind: Literal["list", "set", "map"] = "list"
    """What it holds."""
    column: str | None = None
    """In a table, such as CSV with a header: the column of the items, or of a map's values."""
    key: str | None = None
    """In a table: the column of a map's keys."""
    delimiter: _Mark | None = None
    """In plain text: what stands between two items, or two entries of a map. So does the end of a line."""
    separator: _Mark = ","
    """In plain text: what stands between a map's key and its value."""
    values: Literal["string", "long", "double"] = "string"
    """The type of the items, or of a map's values. A map's keys are text."""

    @model_validator(mode="after")
    def _options_fit(self) -> Self:
        if bool(self.key) != bool(self.column and self.kind == "map"):
            raise Error("a map from a table needs 'key' and 'column', and 'kind' set to 'map'.")
        if self.column and (self.delimiter or self.separator != ","):
            raise Error("'delimiter' and 'separator' are for plain text. Leave them out with 'column'.")
        if not (self.column or self.delimiter) and self.path.text.lower().endswith(_TABLES):
            raise Error(
                f"{self.path} is a table, so name its 'column'. If it is plain lines, set 'delimiter' to \"\\n\"."
            )
        return self


@dataclass(frozen=True)
class LoadedResource:
    """A list, a set or a map that has been read and typed."""

    kind: str
    values: pa.Array
    keys: pa.Array | None = None


def _declared(value: Any) -> Any:
    """Return a resource as a generator keeps it: a copy, so that it cannot change under a run."""
    if isinstance(value, ResourceFile):
        return value
    if isinstance(value, set | frozenset):
        return {"set": sorted(_plain(value), key=repr)}
    if isinstance(value, list | tuple | range | np.ndarray | pd.Series | pd.api.extensions.ExtensionArray):
        return _plain(value)
    if not isinstance(value, Mapping):
        raise Error(f"it should be a list, a mapping, {{set: [...]}} or {{path: FILE}}, not {type(value).__name__}.")
    if "path" in value:
        return ResourceFile(**{str(option): given for option, given in value.items()})
    if len(value) == 1 and isinstance(value.get("set"), list | tuple):
        return {"set": _plain(value["set"])}
    if len(value) == 1 and isinstance(value.get("map"), Mapping):
        return {"map": _by_text(value["map"])}
    return _by_text(value)


def _by_text(entries: Mapping[Any, Any]) -> dict[str, Any]:
    """Keys are text, as they must be in JSON. A number is written as ``str()`` writes it."""
    keys = as_text(_column(_plain(entries))).to_pylist()
    if None in keys:
        raise Error("a key is null.")
    return dict(zip(keys, _plain(entries.values()), strict=True))


def _plain(items: Any) -> list[Any]:
    _check_count(len(items))
    return [item.item() if isinstance(item, np.generic) else None if item is pd.NA else item for item in items]


Resource = Annotated[Any, PlainValidator(_declared, json_schema_input_type=list[Any] | dict[str, Any])]


def load_resources(declared: Mapping[str, Any]) -> dict[str, LoadedResource]:
    """Read and type each resource."""
    loaded, items, size = {}, 0, 0
    for name, resource in declared.items():
        with about(f"resources.{name}"):
            if isinstance(resource, ResourceFile):
                size += resource.path.existing_file().stat().st_size
                if size > MOST_FILE_BYTES:
                    raise Error(f"the files of a generator's resources may hold {MOST_FILE_BYTES >> 20} MB in all.")
            loaded[name] = _from_file(resource) if isinstance(resource, ResourceFile) else _inline(resource)
            _check_count(items := items + len(loaded[name].values))
    return loaded


def _check_count(items: int) -> None:
    if items > MOST_ITEMS:
        raise Error(f"a generator's resources may hold {MOST_ITEMS:,} items in all.")


def _inline(resource: Any) -> LoadedResource:
    if isinstance(resource, list):
        return LoadedResource("list", _column(resource))
    if isinstance(resource.get("set"), list):
        return LoadedResource("set", _column(resource["set"]).unique())
    entries = resource["map"] if isinstance(resource.get("map"), dict) else resource
    return LoadedResource("map", _column(list(entries.values())), _column(list(entries)))


def _column(items: Sequence[Any]) -> pa.Array:
    _check_count(len(items))
    kinds = {type(item) for item in items} - {type(None)}
    if not kinds:
        raise Error("it is empty.")
    if not any(all(issubclass(kind, one) for kind in kinds) for one in (str, (int, float))):
        found = ", ".join(sorted(kind.__name__ for kind in kinds))
        raise Error(f"its items should be all text, all numbers or all booleans, and they are: {found}.")
    if sum(len(item) for item in items if isinstance(item, str)) > MOST_FILE_BYTES:
        raise Error(f"it holds more than {MOST_FILE_BYTES >> 20} MB of text.")
    try:
        return pa.array(items, from_pandas=True)
    except (pa.ArrowException, OverflowError, UnicodeError) as error:
        raise Error(f"its items do not fit one type: {error}.") from None


def _from_file(file: ResourceFile) -> LoadedResource:
    values, keys = _from_table(file, file.column) if file.column else _from_text(file)
    if keys is None:
        values = _column([value for value in values if value is not None])
        return LoadedResource(file.kind, values.unique() if file.kind == "set" else values)
    entries: dict[str, Any] = {}
    for key, value in zip(keys, values, strict=True):
        if not key and value is not None:
            raise Error(f"the value {value!r:.80} has no key.")
        if key and entries.setdefault(key, value) != value:
            raise Error(f"the key {key[:80]!r} stands twice, with different values.")
    return LoadedResource("map", _column(list(entries.values())), _column(list(entries)))


def _from_table(file: ResourceFile, column: str) -> tuple[list[Any], list[Any] | None]:
    path = file.path.existing_file()
    wanted = {**({file.key: "string"} if file.key else {}), column: file.values}
    found, _ = infer_columns(path, (), list(wanted))
    # What inference finds of a number's format holds, and so does the name that a column has in the file.
    fields = {
        name: field if field.label == wanted[name] else Field(wanted[name], column=field.column)
        for name, field in found.items()
    }
    values, keys = list[Any](), list[Any]()
    for part in format_for(path, None).read(path, Definition("table", fields=fields)):
        if part.refused:
            raise Error(f"record {part.refused[0].position}: {part.refused[0].reason}")
        values += part.data[column].to_pylist()
        keys += part.data[file.key].to_pylist() if file.key else []
        _check_count(len(values))
    return values, keys if file.key else None


def _from_text(file: ResourceFile) -> tuple[list[Any], list[Any] | None]:
    """Space round an item is dropped, and so are empty items."""
    try:
        text = file.path.existing_file().read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise Error(f"{file.path} is not UTF-8 text. Save it as UTF-8.") from None
    items = [item for part in text.replace(file.delimiter or "\n", "\n").split("\n") if (item := part.strip())]
    _check_count(len(items))
    if file.kind != "map":
        return _typed(items, file), None
    entries = [item.partition(file.separator) for item in items]
    for key, found, _ in entries:
        if not found:
            raise Error(f"the entry {key[:80]!r} has no {file.separator!r} after its key. Set 'separator'.")
    return _typed([value.strip() for _, _, value in entries], file), [key.strip() for key, _, _ in entries]


def _typed(items: Sequence[str], file: ResourceFile) -> list[Any]:
    values, problems = convert(_column(items), Field(file.values))
    if problems:
        raise Error(f"item {problems.rows[0] + 1}: {problems.reasons[0]}")
    return list(values.to_pylist())
