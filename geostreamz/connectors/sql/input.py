"""Poll a database."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import model_validator

from geostreamz.connectors.base.bookmark import Bookmark
from geostreamz.connectors.base.changes import ChangeDetector, SeenRecords, SnapshotInput
from geostreamz.connectors.base.connector import Reception
from geostreamz.connectors.base.polling_input import PollOnce
from geostreamz.connectors.base.record_selection import as_chunk
from geostreamz.connectors.sql.order import Order, order_of
from geostreamz.connectors.sql.position import MOST_ROWS_READ_AGAIN, OrderColumn, QueryPosition
from geostreamz.connectors.sql.query import SqlQuery
from geostreamz.connectors.sql.results import QueryResult
from geostreamz.contracts.durations import Duration
from geostreamz.contracts.python_objects import Names
from geostreamz.events.definition import Definition
from geostreamz.events.field import Field
from geostreamz.events.names import match_names
from geostreamz.formats.decode.chunks import (
    SAMPLE_SIZE,
    RawChunk,
    RawColumns,
    axes_from_geometry,
    check_same_crs,
    places_in_header,
)
from geostreamz.loop_thread import Worker, ignore_outcome
from geostreamz.messages import Error, about

ROWS_OF_A_PAGE = 100_000
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


class Sql(SqlQuery, SnapshotInput):
    """The rows of a query, and then those that are new or have changed.

    It is also ``gs.Sql``, which `Flow.enrich`, `Geofences.read` and `Definition.infer` take.
    """

    type: Literal["sql"] = "sql"
    incremental: str | None = None
    """Ask only for later rows, by this column of rising ids or times. Unless set, each poll reads them all."""
    overlap: Duration = timedelta(minutes=1)
    """With `incremental`: how long after a later row has been read a row may still appear."""
    key: Names = ()
    """The columns that tell a row from the others. All of them unless set."""

    access_options = SnapshotInput.access_options | {"overlap"}

    if TYPE_CHECKING:  # pydantic would tell type checkers that it takes keywords only

        def __init__(self, url: str, query: str, **options: Any) -> None: ...

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.snapshot and self.incremental:
            raise Error("a snapshot reads all the rows. Give 'snapshot' or 'incremental', not both.")
        if self.snapshot and not self.key:
            raise Error("a snapshot needs 'key': the columns that tell a row from the others.")
        return self

    @property
    def hint(self) -> str:
        return self.label

    async def prepare(self, reception: Reception) -> PollOnce:
        return (_LaterRowsPoller if self.incremental else _WholeQueryPoller)(self, reception).poll


class _QueryPoller:
    """The base of the pollers of a query. The input's loop owns one, and a thread of its own asks the database."""

    def __init__(self, source: Sql, reception: Reception) -> None:
        self._source, self._reception = source, reception
        self._database, self._worker = source.database(), Worker(f"sql {source.label}")
        reception.exits.callback(self._close)

    def _close(self) -> None:
        ignore_outcome(self._worker.do(self._database.close))
        self._worker.close()

    def _chunk(self, result: QueryResult) -> RawChunk:
        raw = self._source.with_types(self._database.columns_of(result, self._source.crs))
        if definition := self._source.to_read(self._reception.definition):
            _check_fits(raw, definition.as_read)
        return as_chunk(raw, None)


class _WholeQueryPoller(_QueryPoller):
    """The poller that reads all rows, and compares them with those of the last poll."""

    def __init__(self, source: Sql, reception: Reception) -> None:
        super().__init__(source, reception)
        self._bookmark = Bookmark(reception, lambda: vars(self._seen))
        self._seen: SeenRecords = SeenRecords(**self._bookmark.last() or {})
        self._changes = ChangeDetector(source, reception, self._bookmark, self._seen)

    async def poll(self) -> None:
        most = SAMPLE_SIZE if self._reception.context.sampling else None
        chunk = await self._worker.do(lambda: self._chunk(self._source.ask(self._database, most=most)))
        with self._bookmark:
            self._changes.begin()
            await self._changes.page(chunk, self._source.to_read(self._reception.definition), self._source.key)
            await self._changes.finish()


class _LaterRowsPoller(_QueryPoller):
    """The poller that reads on from a value. Each page is a query of its own, so no lock is held while rows wait."""

    def __init__(self, source: Sql, reception: Reception) -> None:
        super().__init__(source, reception)
        self._bookmark = Bookmark(reception, lambda: self._position.saved())
        self._position: QueryPosition = QueryPosition(self._bookmark.last(), source.overlap.total_seconds())
        self._by: str | None = None
        self._order: Order | None = None

    async def poll(self) -> None:
        # After a failure the columns are asked for again, since they may have changed.
        by, self._by = self._by or await self._worker.do(self._find_column), None
        position, column = self._position, None
        with self._bookmark:
            position.begin()
            since, is_last = position.since, False
            while not is_last:
                result, following = await self._worker.do(partial(self._page, by, since))
                since = following[0] if following else None
                is_last = not following or self._reception.context.sampling
                if not result.rows:
                    continue
                column = self._order_column(result, by)
                page = position.study(result.rows, column, len(following))
                chunk = await self._worker.do(partial(self._chunk, replace(result, rows=page.new)))
                self._reception.has_connected.set()
                if page.new:
                    await self._bookmark.take(chunk)
                position.move_past(page, column)
            if column:
                position.finish(column)
        self._by = by

    def _find_column(self) -> str:
        result = self._source.ask(self._database, most=0)
        self._chunk(result)
        return result.names[_places("incremental", [self._source.incremental or ""], result.names)[0]]

    def _page(self, by: str, since: Any) -> tuple[QueryResult, list[Any]]:
        """Return rows up to the end of some value, and the first values of the next page, if there is one.

        Rows need no digests if enough follow them, and to fetch those twice costs less.
        """
        most = ROWS_OF_A_PAGE
        while len((result := self._ask(most, by, since)).rows) == most:
            place = result.names.index(by)
            values = [row[place] for row in result.rows]
            end = values.index(values[-min(MOST_ROWS_READ_AGAIN, most)]) or values.index(values[-1])
            if end and values[end] not in (None, ""):
                return replace(result, rows=result.rows[:end]), values[end:]
            most *= 4
        return result, []

    def _ask(self, most: int, by: str, since: Any) -> QueryResult:
        """The first values tell which order the column needs."""
        asked = order_of(by, [since], self._order)
        result = self._source.ask(self._database, most=most, by=by, order=asked, since=since)
        place = result.names.index(by)
        self._order = order_of(by, (row[place] for row in result.rows), asked)
        return self._ask(most, by, since) if not asked and self._order in ("time", "count") else result

    def _order_column(self, result: QueryResult, by: str) -> OrderColumn:
        place, definition = result.names.index(by), self._reception.definition
        fields = definition.as_read.fields if definition else {}
        field = fields.get(match_names([by], fields).get(by, ""))
        if not (field and field.label == "date"):
            field = (
                Field("date")
                if _ISO_DATE.match(str(next(filter(None, (row[place] for row in result.rows)), "")))
                else None
            )
        if not self._position.compared:
            found = match_names(fields, result.names)  # a field with no column of its name may be made from any
            self._position.compared = list(found.values() if found and len(found) == len(fields) else result.names)
        key = _places("key", self._source.key, result.names)
        compared = [result.names.index(name) for name in self._position.compared if name in result.names]
        return OrderColumn(place, field, key or compared, bool(key))


def _places(option: str, wanted: Sequence[str], names: Sequence[str]) -> list[int]:
    with about(option):
        return list(places_in_header(names, wanted).values())


def _check_fits(raw: RawColumns, definition: Definition) -> None:
    """Refuse rows that lack a role, or whose shapes are in another CRS than the definition's."""
    main, names = next(iter(raw.geometries), None), list(raw.columns)
    is_from_main = main and (isinstance(definition.geometry, str) or axes_from_geometry(definition, names))
    roles = [definition.track_id, definition.time, *(() if is_from_main else definition.geometry_fields)]
    _places("the definition", list(filter(None, roles)), names)
    found = match_names(definition.fields, names)
    for name, column in found.items():
        if definition[name].type == "geometry":
            check_same_crs(raw.geometries.get(column), definition[name].crs, column)
    if main and is_from_main and definition.geometry_fields[0] not in found:
        check_same_crs(raw.geometries[main], definition.crs, main)
