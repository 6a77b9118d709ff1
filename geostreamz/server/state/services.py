"""The services that a server shows: those sent to it, which it keeps, and those of the program it runs in."""

import contextlib
import shutil
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from geostreamz.connectors.http.request_bodies import RefusalError
from geostreamz.contracts.description import Description, LogicalNode
from geostreamz.contracts.input import LiveInput
from geostreamz.geo.fences.geofences import Geofences
from geostreamz.locations import confined_to
from geostreamz.messages import Error, describe, notify
from geostreamz.runtime.metrics.meter import Meter
from geostreamz.server.state import fences
from geostreamz.server.state.child_service import ChildService
from geostreamz.server.state.definitions import ServerDefinitions, definitions_in
from geostreamz.server.state.map_cache import MapCache
from geostreamz.server.state.names import look_up
from geostreamz.server.state.store import RecordStore
from geostreamz.server.state.vetting import read_document, vet
from geostreamz.service.deployment import Deployment
from geostreamz.service.files.loading import read_service
from geostreamz.service.model.draft import Draft
from geostreamz.service.service import Service

ACTIVE = ("running", "paused", "failing")


@dataclass(frozen=True)
class StoredService:
    """The record that is kept of a service that was sent."""

    text: str
    started: bool = False
    send: bool = False
    fence_edits: list[list[Any]] = field(default_factory=list)
    """The last edit of each fence: its collection, category and name, and a feature or None."""


@dataclass(frozen=True)
class ServedService:
    """A service as the server knows it."""

    service: Service
    fences: dict[str, Geofences]
    sent: StoredService | None = None
    error: str | None = None
    """Why it could not be brought back when the server started."""

    @property
    def status(self) -> str:
        """The service's status."""
        return "failed" if self.error else self.service.status

    @property
    def description(self) -> Description:
        """The elements that run, or else those that would."""
        return _description_of(self.service)

    @property
    def meters(self) -> Mapping[str, Meter]:
        """The meters of the present or the last run."""
        deployment = Deployment.by_name.get(self.service.name)
        return deployment.meters if deployment else {}

    def summary(self) -> dict[str, Any]:
        """Return its line in a list of services."""
        failures = filter(None, (meter.error or meter.rejecting() for meter in self.meters.values()))
        return {
            "name": self.service.name,
            "status": self.status,
            "error": self.error or self.service.error or next(failures, None),
            "sending": self.service.sending,
            "kept": bool(self.sent),
        }

    def live_input(self, name: str) -> LogicalNode:
        """Return an input that can be handed events now."""
        if self.status not in ACTIVE:
            raise RefusalError(409, f"the service {self.service.name} is not running. Start it first.")
        live = {key: logical for key, logical in self.description.items() if isinstance(logical.element, LiveInput)}
        return look_up(live, name, "live input")


def _description_of(service: Service) -> Description:
    return service.started if service.status in ACTIVE else service.description


class Services:
    """The services of a server. Any thread may use them. Reading never waits for a change."""

    def __init__(
        self,
        folder: Path,
        definitions: ServerDefinitions,
        own: Callable[[], Iterable[Service]],
        children: Mapping[str, ChildService],
    ) -> None:
        """`own` gives the services of the program, which can be watched, started and stopped, but not replaced."""
        self._folder, self._definitions, self._own = folder, definitions, own
        self._store = RecordStore(folder, "services")
        self._sent: dict[str, ServedService] = {}
        self.children = children
        """The program's services that have processes of their own. No other method here knows them."""
        self._map_caches: dict[str, MapCache] = {}
        self._caches_lock = threading.Lock()
        for served in self.all().values():
            self._map_cache_for(served.service)

    def all(self) -> dict[str, ServedService]:
        """Return the services by name."""
        served = self._sent.copy()
        for service in self._own():
            if not isinstance(service, ServerService):
                served[service.name] = ServedService(service, fences.fences_in(_description_of(service)))
        return served

    def __getitem__(self, name: str) -> ServedService:
        return look_up(self.all(), name, "service")

    def map_cache(self, name: str) -> MapCache:
        """Return what is noted of a service for maps. For one that the program made after the server, it begins now."""
        return self._map_caches.get(name) or self._map_cache_for(self[name].service)

    def restore(self) -> None:
        """Bring back what was kept. One that fails shows as failed, and the others go on."""
        for name, record in self._store.read().items():
            if name in self.all() or name in self.children:
                notify(f"the kept service {name} is left out, because this program has one of that name.")
                continue
            sent = StoredService(**record)
            try:
                self._deploy(name, sent, start=sent.started)
            except (Error, OSError) as error:
                notify(f"the kept service {name} cannot be brought back: {describe(error)}")
                self._sent[name] = ServedService(ServerService(name), {}, sent, describe(error))

    def put(self, name: str, text: str) -> bool:
        """Check and keep a service, swap it in if its name is running, and tell whether it is new."""
        with self._store.changing(name):
            old = self.all().get(name)
            sent = replace(self._kept(old), text=text) if old else StoredService(text)
            running = bool(old and old.status in ACTIVE)
            self._deploy(name, replace(sent, started=running), start=running)
        return old is None

    def start(self, name: str, send: bool | None) -> None:
        """Start a service that is not running, on the cluster and schedule that it had.

        One that was sent is read anew, with its files and definitions.
        """
        served = self[name]
        with self._changing(served):
            served = self[name]
            if served.sent is None and send and not served.service.sending:
                raise RefusalError(409, f"only the program that runs {name} can let it send.")
            if served.sent and (served.status not in ACTIVE or send not in (None, served.sent.send)):
                send = served.sent.send if send is None else send
                self._deploy(name, replace(served.sent, started=True, send=send), start=True)
            elif served.status not in (*ACTIVE, "scheduled"):
                served.service.start(send=served.service.sending, **served.service.started_with)
            served.service.resume()

    def stop(self, name: str) -> None:
        """Stop a service, once the rows on their way are through."""
        with self._changing(self[name]):
            served = self[name]
            if served.sent:
                self._keep(replace(served, sent=replace(served.sent, started=False), error=None))
            served.service.stop()

    def remove(self, name: str) -> None:
        """Stop a service that was sent, and forget it and its state."""
        self._kept(self[name])
        with self._store.changing(name):
            self.stop(name)
            with contextlib.suppress(FileNotFoundError):  # first, so that no later service of this name finds it
                shutil.rmtree(self._store.state_of(name))
            self._store.remove(name)
            del self._sent[name]
            self._forget(name)

    def edit_fence(self, name: str, collection: str, category: str | None, fence: str, feature: Any) -> bool:
        """Add, replace or, with no feature, remove a fence. Tell whether it is new."""
        with self._changing(self[name]):
            served = self[name]
            edited = look_up(served.fences, collection, "collection of geofences")
            if edited.followed:
                raise RefusalError(409, f"{collection} follows its source, which would undo the edit. Edit the source.")
            found = fences.category_of(edited, fence, category)
            if feature is None and not found:
                raise RefusalError(404, f"there is no fence {fence!r} in {collection}.")
            category = found or category or edited.label
            with edited.editing():  # an edit that cannot be kept is not made
                fences.edit(edited, category, fence, feature)
                if served.sent:
                    edits = {tuple(edit[:3]): edit for edit in served.sent.fence_edits}
                    edits[collection, category, fence] = [collection, category, fence, feature]
                    self._keep(replace(served, sent=replace(served.sent, fence_edits=list(edits.values()))))
        return not found

    def users_of(self, definition: str) -> list[str]:
        """Return the services that need one of the server's definitions."""
        return [
            name
            for name, served in self._sent.copy().items()
            if served.sent
            and definition in definitions_in(served.service.description)
            and definition not in (read_document(served.sent.text).get("definitions") or {})
        ]

    def close(self) -> None:
        """Stop the services that were sent. Those that are running start again with the next server."""
        for name, served in self.all().items():
            if served.sent:
                with self._store.changing(name):
                    if served.status == "finished":
                        self.stop(name)
                    served.service.stop()
                    self._forget(name)
        while self._map_caches:
            self._map_caches.popitem()[1].close()

    def _map_cache_for(self, service: Service) -> MapCache:
        with self._caches_lock:
            if service.name not in self._map_caches:
                self._map_caches[service.name] = MapCache(service)
            return self._map_caches[service.name]

    def _forget(self, name: str) -> None:
        self._map_caches.pop(name, None)
        Deployment.forget(name)

    def _changing(self, served: ServedService) -> contextlib.AbstractContextManager[Any]:
        return self._store.changing(served.service.name) if served.sent else contextlib.nullcontext()

    def _kept(self, served: ServedService) -> StoredService:
        if served.sent is None:
            raise RefusalError(409, f"{served.service.name} belongs to the program that runs it. Change it there.")
        return served.sent

    def _keep(self, served: ServedService) -> None:
        assert served.sent is not None
        self._store.write(served.service.name, vars(served.sent))
        self._sent[served.service.name] = served

    def _deploy(self, name: str, sent: StoredService, *, start: bool) -> None:
        document = read_document(sent.text)
        if str(document.get("name", name)) != name:
            raise Error(f"the file's name is {document['name']!r}, and the address says {name!r}. Make them the same.")
        if isinstance(own := document.get("definitions") or {}, dict):
            document["definitions"] = self._definitions.plain | own
        with confined_to(self._folder):
            nodes, collections = read_service(document, vet)
        sent = replace(sent, fence_edits=[edit for edit in sent.fence_edits if edit[0] in collections])
        _edit_again(collections, sent)
        versions = {name: edited.current() for name, edited in collections.items()}
        service = ServerService(name, Draft.of_nodes(nodes))
        if any(isinstance(logical.element, LiveInput) for logical in service.description.values()):
            service.state = self._store.state_of(name)
        try:
            service.check()
            if not any(logical.kind == "output" for logical in service.description.values()):
                raise Error("it has no outputs, so there is nothing to run.")
            if start:
                self._map_cache_for(service)
                service.start(send=sent.send)
                # A checkpoint brings back the fences of its time, which may have been edited since.
                _edit_again(
                    {key: edited for key, edited in collections.items() if edited.current() is not versions[key]}, sent
                )
        except BaseException:
            if name in self._sent:
                Deployment.named(name).newest = self._sent[name].service
            else:
                self._forget(name)
            raise
        self._keep(ServedService(service, collections, sent))


def _edit_again(collections: Mapping[str, Geofences], sent: StoredService) -> None:
    for collection, edited in collections.items():
        with edited.editing():
            for _, *change in (edit for edit in sent.fence_edits if edit[0] == collection):
                fences.edit(edited, *change)


class ServerService(Service):
    """A service that the server has made, and so not one of the program's own."""

    def __init__(self, name: str, draft: Draft | None = None) -> None:
        super().__init__(name, state=False)
        if draft is not None:
            self._draft = draft
