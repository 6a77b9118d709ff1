"""The lists, sets and maps that a generator's expressions draw on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import pyarrow as pa
from pydantic import PlainValidator, StringConstraints

from geostreamz.locations import Location
from geostreamz.messages import Error, about
from geostreamz.options import Options

MOST_ITEMS = 1_000_000
MOST_FILE_BYTES = 16 << 20
"""Both limits are for all of a generator's resources together."""

_Mark = Annotated[str, StringConstraints(min_length=1)]


class ResourceFile(Options):
    """A list, a set or a map in a UTF-8 text file. Space round an item is dropped, and so are empty items."""

    path: Location
    """The file."""
    kind: Literal["list", "set", "map"] = "list"
    """What it holds."""
    delimiter: _Mark = "\n"
    """What stands between two items, or two entries of a map. So does the end of a line."""
    separator: _Mark = ","
    """What stands between a map's key and its value."""
    values: Literal["string", "long", "double"] = "string"
    """The type of the items, or of a map's values. A map's keys are text."""


@dataclass(frozen=True)
class Collection:
    """A resource, ready for use."""

    kind: str
    values: pa.Array
    keys: pa.Array | None = None


def _declared(value: Any) -> Any:
    """Return a resource as a generator keeps it: a copy, so that it cannot change under a run."""
    if isinstance(value, ResourceFile):
        return value
    if isinstance(value, set | frozenset):
        return {"set": sorted(value, key=repr)}
    if isinstance(value, list | tuple):
        return list(value)
    if not isinstance(value, Mapping):
        raise Error(f"it should be a list, a mapping, {{set: [...]}} or {{path: FILE}}, not {type(value).__name__}.")
    if "path" in value:
        return ResourceFile(**{str(option): each for option, each in value.items()})
    if len(value) == 1 and isinstance(value.get("set"), list | tuple):
        return {"set": list(value["set"])}
    if len(value) == 1 and isinstance(value.get("map"), Mapping):
        return {"map": dict(value["map"])}
    return dict(value)


Resource = Annotated[Any, PlainValidator(_declared, json_schema_input_type=list[Any] | dict[str, Any])]


def load_resources(declared: Mapping[str, Any]) -> dict[str, Collection]:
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


def _inline(resource: Any) -> Collection:
    if isinstance(resource, list):
        return Collection("list", _column(resource))
    if isinstance(resource.get("set"), list):
        return Collection("set", _column(resource["set"]).unique())
    entries = resource["map"] if isinstance(resource.get("map"), dict) else resource
    return Collection("map", _column(list(entries.values())), _column(list(entries)))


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


def _from_file(file: ResourceFile) -> Collection:
    try:
        text = file.path.existing_file().read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise Error(f"{file.path} is not UTF-8 text. Save it as UTF-8.") from None
    items = [item for part in text.replace(file.delimiter, "\n").split("\n") if (item := part.strip())]
    _check_count(len(items))
    if file.kind != "map":
        values = _typed(items, file)
        return Collection(file.kind, values.unique() if file.kind == "set" else values)
    entries: dict[str, str] = {}
    for item in items:
        key, found, value = item.partition(file.separator)
        if not found:
            raise Error(f"the entry {item[:80]!r} has no {file.separator!r} after its key. Set `separator`.")
        if entries.setdefault(key.strip(), value.strip()) != value.strip():
            raise Error(f"the key {key.strip()[:80]!r} stands twice, with different values.")
    return Collection("map", _typed(list(entries.values()), file), _column(list(entries)))


def _typed(items: Sequence[str], file: ResourceFile) -> pa.Array:
    try:
        return _column(items).cast({"string": pa.string(), "long": pa.int64(), "double": pa.float64()}[file.values])
    except pa.ArrowInvalid as error:
        raise Error(f"its values should be of the type {file.values}: {str(error)[:200]}.") from None
