"""Read a service that runs elsewhere, through its management API."""

import contextlib
import json
import os
import ssl
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar
from urllib.parse import quote

import aiohttp
import numpy as np
import pandas as pd
from pydantic import SecretStr

from geostreamz.connectors.history.history import HistoryQueries
from geostreamz.connectors.http.client import RequestError, json_of, new_session, request, web_url
from geostreamz.connectors.net.listeners import is_loopback
from geostreamz.connectors.net.tls import Tls
from geostreamz.contracts.description import Kind, Link
from geostreamz.contracts.durations import DurationLike, MomentLike, parse_duration, parse_moment, write_duration
from geostreamz.events.batch import Batch, Integers
from geostreamz.events.definition import Definition
from geostreamz.geo.fences.geofences import Geofences
from geostreamz.locations import Location
from geostreamz.loop_thread import LoopThread
from geostreamz.messages import Error, notify, suggest
from geostreamz.resources.actions import Action
from geostreamz.server import wire
from geostreamz.server.serving import LESSER_TOKEN_VARIABLES, TOKEN_VARIABLE
from geostreamz.server.state.newest_rows import RowsSince
from geostreamz.service.alerts import AlertMethods, alerts_frame
from geostreamz.service.inspect.reports import frame_of, links_frame

_Read = TypeVar("_Read")
_SECONDS, _SECONDS_FOR_ROWS = 5.0, 60.0
_MOST_BYTES = 512 << 20


class UnreachableError(Error):
    """The server or the service does not answer now, and may later."""


class ElementSummary(NamedTuple):
    """An element, without its options."""

    name: str
    kind: Kind
    type: str
    links: list[Link]


class Overview(NamedTuple):
    """A service at one moment."""

    status: str
    error: str | None
    """Why the server could not start it, or else `Service.error`."""
    elements: dict[str, ElementSummary]
    stats: pd.DataFrame
    links: pd.DataFrame
    notices: list[str]
    """The last 20."""
    workers: list[str]
    scaling: pd.DataFrame
    """The last 20 rows of `Service.scaling`."""
    positions: list[str]
    """The flows that `RemoteService.positions` takes."""
    transitions: Mapping[str, tuple[str, list[str]]]
    """Each geofence step's prefix, and the transitions that it can give."""
    fences: list[tuple[str, str, str | None, float | None, dict[str, str] | None]]
    """For each step with fences: the collection, a text that changes with it, and `select`, `within` and `match`."""
    fenced: Mapping[str, str]
    """The collection of each geofence step that has one."""
    is_finite: bool
    """Whether all its inputs come to an end."""
    histories: list[str]
    """The outputs that `RemoteService.history` takes."""
    may_work_alerts: bool
    """Whether the token may."""


class RemoteService(AlertMethods):
    """A handle that reads, and works alerts. Each call is a request, and may raise `RemoteService.Unreachable`.

    Parameters
    ----------
    url
        The API's address, such as ``http://127.0.0.1:8610``.
    token
        Its token. Unless set, ``GEOSTREAMZ_API_TOKEN``, ``GEOSTREAMZ_ALERTS_TOKEN`` or ``GEOSTREAMZ_READ_TOKEN``.
    service
        The service's name, if the server has several.
    ca
        The PEM file of a private CA.
    """

    Unreachable = UnreachableError
    NOTHING = Overview(
        "new", None, {}, frame_of({}), links_frame({}, {}), [], [], pd.DataFrame(), [], {}, [], {}, False, [], False
    )
    """The overview of a service of which nothing is known."""

    def __init__(
        self,
        url: str,
        token: str | None = None,
        *,
        service: str | None = None,
        ca: str | os.PathLike[str] | None = None,
    ) -> None:
        self._url, self.name = web_url(str(url)), service
        if self._url.user or self._url.password or self._url.query_string:
            raise Error("the URL should have no login and no query. Give the token by itself.")
        self.host = str(self._url.host_port_subcomponent)
        variables = (TOKEN_VARIABLE, *LESSER_TOKEN_VARIABLES.values())
        token = next(filter(None, map(os.environ.get, variables)), None) if token is None else token
        if not (isinstance(token, str) and token.strip()):
            raise Error(f"the API needs its token. Give it, or set {TOKEN_VARIABLE}.")
        self._token = SecretStr(token.strip())
        if self._url.scheme == "http" and not is_loopback(self._url.host or ""):
            notify(f"the URL is not https, so the token goes to {self.host} as plain text.")
        context = Tls(ca=None if ca is None else Location.of(ca)).for_client() if self._url.scheme == "https" else True
        self._background = LoopThread("geostreamz remote")
        self._session = self._background.run(partial(self._open, context))

    def overview(self) -> Overview:
        """Return the status, the graph, `stats`, `links`, workers and notices, and what there is to map."""
        return self._json(_overview, "overview")

    def positions(self, flow: str, after: str = "") -> RowsSince:
        """Return each track's newest row, and a cursor. Given that as `after`, return only what has changed since."""
        return self._arrow(wire.read_news, "positions", flow, after=after)

    def transitions(self, step: str, after: str = "") -> RowsSince:
        """Return the newest 200 rows of a geofence step, or those of them `after` a cursor."""
        return self._arrow(wire.read_news, "transitions", step, after=after)

    def geofences(self, collection: str) -> Geofences:
        """Return a copy of a collection's fences."""
        return Geofences(self._arrow(wire.read_fences, "shapes", collection), label=collection)

    def held(self, step: str) -> Batch:
        """Return what a step holds open, such as its visits or its incidents."""
        return self._rows("held", step)

    def alerts(self, *, last: int | None = None) -> pd.DataFrame:
        """As `Service.alerts`."""
        return alerts_frame(self._rows("alerts", arrow="true", last=last))

    def history(self, output: str) -> "RemoteHistory":
        """Return the history that an output writes, which has `at` and `between`."""
        return RemoteHistory(self, output)

    def rejects(self, *, last: int = 100, with_time: bool = False) -> pd.DataFrame:
        """Return each element's newest rejects."""
        columns = ["element", "reason", "position", "record", *["time"] * with_time]
        frame = self._json(partial(_frame, columns=columns), "rejects", last=str(last), with_time=str(with_time))
        return frame.assign(time=pd.to_datetime(frame["time"], utc=True, format="ISO8601")) if with_time else frame

    def latest(self, element: str) -> pd.DataFrame:
        """Return the newest 50 rows that have left an element, with their values as JSON has them."""
        return self._json(
            lambda ports: _frame([row for rows in ports.values() for row in rows["rows"]]), "latest", element
        )

    def close(self) -> None:
        """Close the connections."""
        self._background.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<geostreamz service {self.name or ''} at {self.host}>"

    def _work(self, action: Action) -> None:
        if action.acknowledges:
            verb, body = "acknowledge", {"by": action.assignee}
        else:
            verb, body = ("annotate", {}) if action.assignee is None else ("assign", {"to": action.assignee})
        path = "alerts", action.incident, verb
        self._of_service(lambda _: None, path, {}, _SECONDS_FOR_ROWS, body | {"note": action.note})

    def _rows(self, *path: str, **query: object) -> Batch:
        given = {name: str(value) for name, value in query.items() if value is not None}
        rows = self._arrow(wire.read_news, *path, **given).rows
        assert rows is not None
        return rows

    async def _open(self, context: ssl.SSLContext | bool) -> aiohttp.ClientSession:
        return await self._background.exits.enter_async_context(new_session(2, context))

    def _json(self, read: Callable[[Any], _Read], *path: str, **query: str) -> _Read:
        return self._of_service(lambda answer: read(json_of(answer, self._url)), path, query, _SECONDS)

    def _arrow(self, read: Callable[[bytes], _Read], *path: str, **query: str) -> _Read:
        return self._of_service(lambda answer: read(answer.body), path, query, _SECONDS_FOR_ROWS)

    def _of_service(
        self,
        read: Callable[[Any], _Read],
        path: tuple[str, ...],
        query: dict[str, str],
        seconds: float,
        body: Any = None,
    ) -> _Read:
        try:
            self.name = self.name or self._only_service()
            try:
                return read(self._ask(("services", self.name, *path), query, seconds, body))
            except RequestError as error:
                if error.status in (404, 503):
                    self._explain(self.name)
                raise
        except RequestError as error:
            if error.status == 401:
                raise Error(f"{self.host} refuses the token.") from None
            raise (UnreachableError if error.passing else Error)(_reason(error)) from None
        except Error:
            raise
        except (ValueError, LookupError, TypeError, AttributeError, OSError):
            raise Error(f"{self.host} does not answer as this version of geostreamz does. Check the URL.") from None

    def _ask(self, path: tuple[str, ...], query: dict[str, str], seconds: float, body: Any = None) -> Any:
        if self._background.loop.is_closed():
            raise Error("this handle is closed.")
        url = self._url.with_path(
            "/".join([self._url.raw_path.rstrip("/"), *(quote(part, safe="") for part in path)]), encoded=True
        ).with_query(query)
        headers = {"Authorization": f"Bearer {self._token.get_secret_value()}"}
        asking = partial(request, self._session, "POST" if body else "GET", url, seconds=seconds, headers=headers)
        return self._background.run(partial(asking, most_bytes=_MOST_BYTES, json=body))

    def _services(self) -> dict[str, Any]:
        return {summary["name"]: summary for summary in json_of(self._ask(("services",), {}, _SECONDS), self._url)}

    def _only_service(self) -> str:
        if len(names := list(self._services())) != 1:
            raise Error(f"{self.host} has {len(names)} services, so name one with service=. {suggest('', names)}")
        return names[0]

    def _explain(self, name: str) -> None:
        if name not in (known := self._services()):
            raise Error(f"{self.host} has no service {name!r}. {suggest(name, known)}")
        if (status := known[name]["status"]) in ("starting", "restarting") or known[name]["error"]:
            raise UnreachableError(f"the status of {name} is {status}. {known[name]['error'] or ''}".strip())


class RemoteHistory(HistoryQueries):
    """A history on a server. `between` takes one track, and a box for an area."""

    def __init__(self, service: RemoteService, output: str) -> None:
        self._service, self._path = service, ("histories", output)

    @property
    def definition(self) -> Definition:
        """The definition of its rows."""
        return self.batch_between("1970-01-01", "1970-01-01").definition

    def batch_at(self, time: MomentLike, *, max_age: DurationLike | None = None) -> Batch:
        age = None if max_age is None else write_duration(parse_duration(max_age))
        return self._service._rows(*self._path, "at", time=parse_moment(time).isoformat(), max_age=age, arrow=True)

    def batch_between(
        self, start: MomentLike | None = None, end: MomentLike | None = None, *, track: Any = None, within: Any = None
    ) -> Batch:
        if isinstance(track, list | tuple | set) or not isinstance(within, list | tuple | None):
            raise Error("through the API, track is one id, and within is a box: (west, south, east, north).")
        start, end = (None if time is None else parse_moment(time).isoformat() for time in (start, end))
        box = within and ",".join(map(str, within))
        return self._service._rows(*self._path, "between", start=start, end=end, track=track, within=box, arrow=True)

    def batch_of_firsts(self, field: str, most: int) -> Batch:
        """As `History.batch_of_firsts`."""
        return self._service._rows(*self._path, "firsts", field=field, most=most, arrow=True)

    def activity(self, bins: int = 200) -> tuple[int, int, Integers]:
        """As `History.activity`."""
        answer = self._service._json(dict, *self._path, "activity", bins=str(bins))
        return answer["first"], answer["last"], np.array(answer["counts"])


def _reason(error: RequestError) -> str:
    with contextlib.suppress(ValueError, LookupError, TypeError):
        return str(json.loads(error.body)["error"])
    return str(error)


def _overview(plain: Any) -> Overview:
    elements = {
        name: ElementSummary(name, kind, type_, list(map(Link.parse, links)))
        for name, kind, type_, links in plain["elements"]
    }
    made = {"elements": elements, "stats": frame_of(plain["figures"]), "links": pd.DataFrame(plain["links"])}
    made["scaling"] = pd.DataFrame([change | {"time": pd.Timestamp(change["time"])} for change in plain["scaling"]])
    return Overview(**{name: made[name] if name in made else plain[name] for name in Overview._fields})


def _frame(rows: list[dict[str, Any]], columns: list[str] | None = None) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=columns, dtype=object).convert_dtypes()
