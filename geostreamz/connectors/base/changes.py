"""Tells what is new in the answers of a source that is asked again and again."""

import hashlib
import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.connectors.base.bookmark import Bookmark
from geostreamz.connectors.base.connector import Reception
from geostreamz.connectors.base.polling_input import PollingInput
from geostreamz.connectors.base.record_selection import as_chunk, records_of, select_records
from geostreamz.events.definition import Definition
from geostreamz.events.names import match_names
from geostreamz.formats.decode.chunks import RawChunk, RawColumns
from geostreamz.formats.decode.packing import packed, unpacked
from geostreamz.formats.decode.records import raw_records
from geostreamz.messages import Error, suggest

REMOVED = "removed"


class SnapshotInput(PollingInput):
    """An input that can compare each answer with the one before."""

    snapshot: bool = False
    """Take each answer as the whole state, and give the records that were added, changed or removed."""
    change_field: str = "change"
    """The field that a snapshot adds: ``added``, ``changed`` or ``removed``."""

    def gives(self, definition: Definition) -> Definition:
        if not self.snapshot:
            return definition
        if self.change_field not in definition:
            return definition.with_fields({self.change_field: "string"})
        if definition[self.change_field].label != "string":
            raise Error(
                f"the definition has a field {self.change_field!r} already. Set 'change_field' to another name."
            )
        return definition

    has_removals: ClassVar[bool] = True

    def removals(self, data: pa.RecordBatch) -> Sequence[int]:
        if not self.snapshot or self.change_field not in data.schema.names:
            return ()
        rows: list[int] = pc.indices_nonzero(pc.equal(data[self.change_field], REMOVED)).to_pylist()
        return rows

    def to_read(self, definition: Definition | None) -> Definition | None:
        """Return the fields that the source itself holds."""
        if definition is None or not self.snapshot:
            return definition
        return definition.keeping([name for name in definition.fields if name != self.change_field])


@dataclass
class SeenRecords:
    """The digests of the records in the last answer, and of those that have lately left the answers.

    All of it is JSON values.
    """

    present: dict[str, str] = field(default_factory=dict)
    """The digest of each record's values, by that of its key."""
    absent: dict[str, float] = field(default_factory=dict)
    """When each key left the answers."""
    last: dict[str, Any] = field(default_factory=dict)
    """For a snapshot, the values that a removal will carry, packed."""
    kind: Literal["text", "json", "typed"] = "json"
    geometries: dict[str, str | None] = field(default_factory=dict)
    """These two are those of the `RawColumns` that the values came in."""


class ChangeDetector:
    """A filter that hands over only the records which are new, changed or removed since the last poll.

    Give it each page of a poll between `begin` and `finish`. A poll that fails is never finished.
    """

    def __init__(
        self, source: SnapshotInput, reception: Reception, bookmark: Bookmark, seen: SeenRecords, remember: float = 0.0
    ) -> None:
        self._source, self._reception, self._bookmark, self._seen = source, reception, bookmark, seen
        self._remember = 0.0 if source.snapshot else remember
        self._met: set[str] = set()

    def begin(self) -> None:
        """Begin a poll."""
        self._met = set()

    async def page(
        self, chunk: RawChunk, definition: Definition | None, key: Sequence[str] = ()
    ) -> list[dict[str, Any]]:
        """Hand over what is new in a chunk that was read for `definition`, and return all its records."""
        if chunk.failure:
            if self._reception.has_connected.is_set():
                await self._refuse_once(chunk.raw(definition).refused[-1].record, chunk.failure)
            raise Error(f"the answer cannot be read: {chunk.failure}")
        whole, seen, snapshot = chunk.raw(None), self._seen, self._source.snapshot
        records = records_of(whole)
        keys = [[value_at(record, name) for name in key] for record in records]
        self._check(whole, key, keys)
        self._reception.has_connected.set()
        marks = {refused.position: (_digest(refused.record), "") for refused in whole.refused}
        refusals = {}
        for position, record, values in zip(whole.positions.tolist(), records, keys, strict=True):
            if key and _is_blank(values):
                refusals[position] = f"it has no value for the key {', '.join(key)}."
            named = bool(key) and position not in refusals
            content = "" if named and not snapshot else _digest({k: v for k, v in record.items() if v is not None})
            marks[position] = (_digest(list(map(str, values))), content) if named else (content, "")
        new: dict[int, str] = {}
        for position, (name, content) in sorted(marks.items()):
            if name not in self._met and name not in seen.absent and seen.present.get(name) != content:
                new[position] = "changed" if name in seen.present else "added"
            if name in self._met:
                del marks[position]
            self._met.add(name)
        if new:
            raw, plain = (select_records(columns, list(new), refusals) for columns in (chunk.raw(definition), whole))
            await self._hand_over(raw, plain, list(new.values()), definition)
            if snapshot:
                names = [marks[position][0] for position in new]
                last = map(packed, records_of(raw))
                seen.last.update(zip((names[number - 1] for number in raw.positions), last, strict=True))
                seen.kind, seen.geometries = raw.kind, dict(raw.geometries)
        for name, content in marks.values():
            seen.present[name] = content
            seen.absent.pop(name, None)
        return records

    async def finish(self) -> None:
        """End a poll that has read every page."""
        seen, now = self._seen, time.time()
        gone = [name for name in seen.present if name not in self._met]
        if removed := [unpacked(seen.last[name]) for name in gone if name in seen.last]:
            raw = raw_records(removed, None, np.arange(1, len(removed) + 1))
            raw = replace(raw, kind=seen.kind, geometries=seen.geometries)
            await self._hand_over(raw, raw, [REMOVED] * len(removed), None)
        for name in gone:
            del seen.present[name]
            seen.last.pop(name, None)
            seen.absent[name] = now
        seen.absent = {name: since for name, since in seen.absent.items() if now - since < self._remember}

    async def _hand_over(
        self, raw: RawColumns, plain: RawColumns, changes: list[str], definition: Definition | None
    ) -> None:
        if self._source.snapshot:
            name = self._source.change_field
            raw, plain = (
                replace(part, columns={**part.columns, name: [changes[number - 1] for number in part.positions]})
                for part in (raw, plain)
            )
            definition = definition and self._reception.definition
        await self._bookmark.take(as_chunk(raw, definition, plain))

    async def _refuse_once(self, text: str, reason: str) -> None:
        if (name := _digest(reason)) not in self._seen.present:
            await self._bookmark.take(RawChunk.refusing(text, reason))
            self._seen.present[name] = ""

    def _check(self, whole: RawColumns, key: Sequence[str], keys: list[list[Any]]) -> None:
        """Refuse what is not an answer at all, such as an error that came as a success. It must remove nothing."""
        if self._source.snapshot and match_names([self._source.change_field], whole.columns):
            raise Error(f"the records have a field {self._source.change_field!r}. Set 'change_field' to another name.")
        if self._reception.has_connected.is_set() and not self._source.snapshot:
            return
        if whole.refused and not keys:
            raise Error(f"no record of the answer can be read: {whole.refused[0].reason}")
        for place, name in enumerate(key if keys else ()):
            if all(values[place] is None for values in keys):
                raise Error(f"key: no record of the answer has {name!r}. {suggest(name, whole.columns)}")


def value_at(document: Any, path: str) -> Any:
    """Return the value under a name, or under names joined by dots; or None.

    >>> value_at({"links": [{"href": "/2"}]}, "links.0.href"), value_at({"@odata.nextLink": "/2"}, "@odata.nextLink")
    ('/2', '/2')
    """
    first, dot, rest = path.partition(".")
    if isinstance(document, list):
        inner = document[int(first)] if first.isdecimal() and int(first) < len(document) else None
    elif isinstance(document, Mapping):
        if path in document:
            return document[path]
        inner = document.get(match_names([first], document).get(first))
    else:
        return None
    return value_at(inner, rest) if dot else inner


def _is_blank(values: list[Any]) -> bool:
    return all(value is None or value == "" for value in values)


def _digest(value: Any) -> str:
    text = json.dumps(value, sort_keys=True, default=lambda other: getattr(other, "wkb_hex", None) or str(other))
    return hashlib.blake2b(text.encode(), digest_size=12).hexdigest()
