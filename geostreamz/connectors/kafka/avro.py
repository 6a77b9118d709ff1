"""An Avro schema: its messages as records, and its types as fields."""

import io
import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import pyarrow as pa

from geostreamz.events.convert.values import field_for
from geostreamz.events.field import Field
from geostreamz.events.names import can_name_a_field
from geostreamz.extras import needed
from geostreamz.messages import Error, describe

_EPOCH = datetime(1970, 1, 1)  # noqa: DTZ001 - a local timestamp has no zone
_TEXT = Field("string")
_PLAIN = {"boolean": "boolean", "int": "integer", "long": "long", "float": "float", "double": "double"}
# fastavro lacks these. It is taught them under names of our own, so that the user's other code reads as before.
_NANOSECONDS = {"timestamp-nanos": UTC, "local-timestamp-nanos": None}
_DATES = {
    "int": ("date",),
    "long": (
        *(f"{kind}-{unit}" for kind in ("timestamp", "local-timestamp") for unit in ("millis", "micros")),
        *(f"geostreamz-{name}" for name in _NANOSECONDS),
    ),
}


class AvroSchema:
    """The schema that some messages were written with."""

    def __init__(self, text: str, references: Sequence[str]) -> None:
        """`references` are the schemas whose names it uses, each after those that it uses itself."""
        fastavro = needed("fastavro", "kafka")
        for name, zone in _NANOSECONDS.items():
            fastavro.read.LOGICAL_READERS[f"long-geostreamz-{name}"] = lambda count, *_, zone=zone: (
                _EPOCH + timedelta(microseconds=count // 1000)
            ).replace(tzinfo=zone)
        self._read, self._named = fastavro.schemaless_reader, dict[str, Any]()
        try:
            for reference in references:
                fastavro.parse_schema(json.loads(reference, object_hook=_readable), self._named)
            # A record of one field is encoded as that field, and only a record keeps the names that it refers to.
            whole = {"name": "value", "type": json.loads(text, object_hook=_readable)}
            self._parsed = fastavro.parse_schema(
                {"type": "record", "name": "geostreamz.Message", "fields": [whole]}, self._named
            )
            kinds = self._branches(self._parsed["fields"][0]["type"])
            self._holds_records = all(kind["type"] == "record" for kind in kinds)
            records = kinds if self._holds_records else [self._parsed]
            members = [member for record in records for member in record["fields"]]
            self.fields = self._fields(members, tuple(record["name"] for record in records))
            """The type of each field."""
        except Exception as error:  # noqa: BLE001 - fastavro raises all kinds
            raise Error(f"its schema is not valid Avro: {describe(error)}") from None
        self.aliases = {alias: member["name"] for member in members for alias in member.get("aliases", ())}
        """The present name of each field that had another in an earlier version."""

    def value(self, body: bytes) -> Any:
        """Return what a message holds."""
        source = io.BytesIO(body)
        try:
            value = self._read(source, self._parsed, None)["value"]
        except Exception as error:  # noqa: BLE001 - as above
            why = "it ends too soon" if isinstance(error, EOFError) else describe(error).rstrip(".")
            raise Error(f"the message does not fit its Avro schema: {why}.") from None
        if left := len(body) - source.tell():
            raise Error(f"the message does not fit its Avro schema: {left:,} bytes are left over.")
        return value

    def record(self, body: bytes) -> Any:
        """Do as `value`. What is not a record becomes the field ``value`` of one."""
        return self.value(body) if self._holds_records else {"value": self.value(body)}

    def _branches(self, kind: Any) -> list[Mapping[str, Any]]:
        """Return the types that a value may have, other than null."""
        if isinstance(kind, list):
            return [found for branch in kind for found in self._branches(branch)]
        if isinstance(kind, str):
            return [] if kind == "null" else [self._named.get(kind, {"type": kind})]
        return [] if kind["type"] == "null" else [kind]

    def _fields(self, members: Sequence[Mapping[str, Any]], within: tuple[str, ...]) -> dict[str, Field]:
        kinds: dict[str, list[Any]] = {}
        for member in members:
            kinds.setdefault(member["name"], []).append(member["type"])
        return {name: self._field(kind, within) for name, kind in kinds.items() if can_name_a_field(name)}

    def _field(self, kind: Any, within: tuple[str, ...]) -> Field:
        """A value that may be of several types, a map and a record within itself are text, which may be JSON."""
        found = [self._branch_field(branch, within) for branch in self._branches(kind)]
        labels = {field.label for field in found}
        if found and all(field == found[0] for field in found):
            return found[0]
        if found and labels <= {"integer", "long", "float", "double"}:
            return Field("long" if labels <= {"integer", "long"} else "double")
        return _TEXT

    def _branch_field(self, kind: Mapping[str, Any], within: tuple[str, ...]) -> Field:
        name, logical = kind["type"], kind.get("logicalType")
        if logical in _DATES.get(name, ()):
            return Field("date")
        if logical == "decimal" and name in ("bytes", "fixed"):
            return field_for(pa.decimal256(min(kind["precision"], 76), kind.get("scale", 0)))
        if name == "record" and kind["name"] not in within:
            members = self._fields(kind["fields"], (*within, kind["name"]))
            return Field("group", fields=members) if members else _TEXT
        if name == "array":
            item = self._field(kind["items"], within)
            return (_TEXT if item.many else item).copy(many=True)
        return _TEXT if logical in ("time-millis", "time-micros") else Field(_PLAIN.get(name, "string"))


def _readable(part: dict[str, Any]) -> dict[str, Any]:
    """Return a part of a schema with a logical type that gives a value which a field can hold."""
    logical = part.get("logicalType")
    return part | {"logicalType": f"geostreamz-{logical}"} if logical in (*_NANOSECONDS, "duration") else part
