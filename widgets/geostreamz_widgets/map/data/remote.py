"""The last known state of a service that runs elsewhere, fetched in the background so that no widget ever waits."""

import logging
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import pandas as pd

import geostreamz as gs
from geostreamz.extension import AnyHistory, FenceUse
from geostreamz_widgets.map.data.contents import StatefulStep, inputs_of, reads_of
from geostreamz_widgets.map.data.layer_data import LayerData
from geostreamz_widgets.map.data.positions import PositionStore
from geostreamz_widgets.map.data.transitions import TransitionLog
from geostreamz_widgets.shared import texts

_SECONDS_BETWEEN = 0.5
_REJECTS = 20
_log = logging.getLogger("geostreamz")


class RemoteCache:
    """A copy of a remote service's figures, with the reading methods of `gs.Service` that a Dashboard uses.

    Its polling thread replaces each value whole, and any thread may read them.
    """

    def __init__(self, remote: gs.RemoteService) -> None:
        """A mistake, such as a wrong token, is raised. A server that is down is not."""
        self.remote = remote
        self.trouble: str | None = None
        """Why what it shows is not current."""
        self.updated_at = 0.0
        """By `time.monotonic`."""
        self.connections = 0
        """How often it has got through after it could not. Counts from before and after do not compare."""
        self._overview = gs.RemoteService.NOTHING
        self._updated: datetime | None = None
        self._layers: list[RemoteLayerData] = []
        self._rejects = pd.DataFrame(columns=["element", "reason", "position", "record", "time"])
        self._rejected: object = None
        self._chosen: str | None = None
        self._latest: tuple[tuple[str | None, object], pd.DataFrame] = (None, None), pd.DataFrame()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._poll, name="geostreamz remote", daemon=True)
        self.definitions: list[gs.Definition] = []
        """Those of the flows to map, as far as they were known at first."""
        try:
            self._fetch()
            firsts = (remote.positions(flow).rows for flow in self._overview.positions)
            self.definitions = [rows.definition for rows in firsts if rows is not None and rows.definition.geometry]
        except remote.Unreachable as error:
            self._note_failure(str(error))

    @property
    def name(self) -> str:
        """The service's name, or the server's until that is known."""
        return self.remote.name or self.remote.host

    @property
    def place(self) -> str:
        """The server's host and port."""
        return self.remote.host

    @property
    def status(self) -> str:
        """The service's status, or ``unreachable``."""
        return "unreachable" if self.trouble else self._overview.status

    @property
    def error(self) -> str | None:
        """What is wrong with the connection, or with the service as a whole."""
        return self.trouble or self._overview.error

    @property
    def started(self) -> dict[str, Any]:
        """The elements, each with a `kind`, a `type` and `links`."""
        return self._overview.elements

    def stats(self) -> pd.DataFrame:
        """As `gs.Service.stats`. With no connection, nothing is known of rates and health."""
        stats = self._overview.stats
        return stats.assign(rate=0.0, health="unknown", retry_seconds=None) if self.trouble else stats

    def links(self) -> pd.DataFrame:
        """As `gs.Service.links`."""
        return self._overview.links

    def notices(self) -> list[str]:
        """Return the last notices."""
        return self._overview.notices

    def workers(self) -> list[str]:
        """As `gs.Service.workers`."""
        return self._overview.workers

    def scaling(self) -> pd.DataFrame:
        """Return the last changes in the number of workers."""
        return self._overview.scaling

    def held(self, step: str) -> gs.Batch:
        """As `gs.Service.held`. It asks the server, and so waits."""
        return self.remote.held(step)

    @property
    def may_work_alerts(self) -> bool:
        """Whether the token may."""
        return self._overview.may_work_alerts

    def histories(self) -> dict[str, AnyHistory]:
        """Return the history of each such output. Their queries ask the server."""
        return {name: self.remote.history(name) for name in self._overview.histories}

    def alerts(self, *, last: int) -> pd.DataFrame:
        """As `gs.Service.alerts`. It asks the server."""
        return self.remote.alerts(last=last)

    def rejects(self, *, last: int, with_time: bool = True) -> pd.DataFrame:
        """Return each element's newest rejects, always with their times."""
        return self._rejects.groupby("element", sort=False).tail(last)

    def latest(self, element: str) -> pd.DataFrame:
        """Return an element's newest rows. After another's have been asked for, they come with the next round."""
        self._chosen, ((name, _), rows) = element, self._latest
        return rows if name == element else pd.DataFrame()

    def layer_data(self, new_positions: Callable[[], PositionStore], transitions: TransitionLog) -> LayerData:
        """Return the data for a layer of a map, which is kept up to date."""
        self._layers = [*self._layers, RemoteLayerData(self, new_positions, transitions)]
        return self._layers[-1]

    def start(self) -> None:
        """Begin to ask."""
        self._thread.start()

    def close(self) -> None:
        """Ask no more. This does not wait for an answer that is on its way."""
        self._closed.set()
        if self._thread.ident is None:
            self.remote.close()

    def _poll(self) -> None:
        with self.remote:
            while not self._closed.is_set():
                began = time.monotonic()
                try:
                    self._fetch()
                except Exception as error:  # noqa: BLE001 - whatever it was, the next round may go better
                    _log.debug("A service could not be read.", exc_info=True)
                    self._note_failure(texts.reason(error))
                # A server that is slow to answer is asked less often.
                self._closed.wait(max(_SECONDS_BETWEEN, min(time.monotonic() - began, 3.0)))

    def _fetch(self) -> None:
        remote, chosen = self.remote, self._chosen
        overview, updated_at = remote.overview(), time.monotonic()
        stats, connections = overview.stats, self.connections + bool(self.trouble)
        for layer in self._layers:
            layer.catch_up(remote, overview)
        if (rejected := (connections, stats["rejected"].to_dict())) != self._rejected:
            self._rejects, self._rejected = remote.rejects(last=_REJECTS, with_time=True), rejected
        if chosen and chosen in stats.index and (passed := (chosen, stats.loc[chosen, "out"])) != self._latest[0]:
            self._latest = passed, remote.latest(chosen)
        self._overview, self.updated_at, self.connections = overview, updated_at, connections
        self.trouble, self._updated = None, datetime.now(UTC)

    def _note_failure(self, reason: str) -> None:
        since = f" This is how it stood at {texts.as_text(self._updated)}." if self._updated else ""
        self.trouble = f"{reason[:1].upper()}{reason[1:]}{since} Trying again…"


class RemoteLayerData(LayerData):
    """The layer data that a server has kept, which the polling thread brings over as it changes."""

    def __init__(
        self, cache: RemoteCache, new_positions: Callable[[], PositionStore], transitions: TransitionLog
    ) -> None:
        super().__init__(cache, new_positions, transitions)
        self._cursors: dict[tuple[str, str], str] = {}
        self._unrestored: set[str] = set()
        self._collections: dict[tuple[str, str], gs.Geofences] = {}

    def catch_up(self, remote: gs.RemoteService, overview: Any) -> None:
        """Fetch what has changed."""
        versions = dict.fromkeys((name, version) for name, version, *_ in overview.fences)
        known = self._collections
        self._collections = {key: known[key] if key in known else remote.geofences(key[0]) for key in versions}
        self.fences = [
            (self._collections[name, version], FenceUse(select, within, match))
            for name, version, select, within, match in overview.fences
        ]
        self.kinds = [kind for _, kinds in overview.transitions.values() for kind in kinds]
        fences = {name: collection for (name, _), collection in self._collections.items()}
        self.steps = [
            StatefulStep(
                name,
                overview.transitions[name][0] if name in overview.transitions else None,
                fences.get(overview.fenced.get(name)),
                inputs_of(overview.elements, name),
                reads_of(element),
            )
            for name, element in overview.elements.items()
            if name in overview.transitions or element.type == "incident"
        ]
        for flow in self.positions.keys() - set(overview.positions):
            del self.positions[flow]
            self._cursors.pop(("positions", flow), None)
        for flow in overview.positions:
            if flow not in self.positions:
                self.positions[flow] = self._new_positions()
            store = self.positions[flow]
            store.inputs, store.is_finite = inputs_of(overview.elements, flow), overview.is_finite
            store.origin = repr(store.inputs)
            news = remote.positions(flow, self._cursors.get(("positions", flow), ""))
            if news.anew:
                self.positions[flow].clear()
            if news.rows is not None:
                self.positions[flow].add(news.rows)
            self._cursors["positions", flow] = news.cursor
        steps = {
            name: remote.transitions(name, self._cursors.get(("transitions", name), ""))
            for name in overview.transitions
        }
        if steps and all(news.anew for news in steps.values()):
            self.transitions.clear()
        for name, news in steps.items():
            if news.rows is not None:
                self.transitions.add(overview.transitions[name][0], news.rows, past=news.anew)
            self._cursors["transitions", name] = news.cursor
        self._unrestored |= {name for name, news in steps.items() if news.anew}
        if self._unrestored and self.service.status in ("running", "paused", "failing"):
            self.restore(step for step in self.steps if step.name in self._unrestored)
            self._unrestored.clear()
