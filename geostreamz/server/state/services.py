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
from geostreamz.server.state.child_service import Apart
from geostreamz.server.state.definitions import Definitions, definitions_in
from geostreamz.server.state.map_cache import Lookout
from geostreamz.server.state.names import look_up
from geostreamz.server.state.store import Shelf
from geostreamz.server.state.vetting import read_document, vet
from geostreamz.service.deployment import Deployment
from geostreamz.service.files.loading import read_service
from geostreamz.service.model.draft import Draft
from geostreamz.service.service import Service

ACTIVE = ("running", "paused", "failing")


@dataclass(frozen=True)
class Sent:
    """What is kept of a service that was sent."""

    text: str
    started: bool = False
    send: bool = False
    fence_edits: list[list[Any]] = field(default_factory=list)
    """The last edit of each fence: its collection, category and name, and a feature or None."""


@dataclass(frozen=True)
class Served:
    """A service as the server knows it."""

    service: Service
    fences: dict[str, Geofences]
    sent: Sent | None = None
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
        deployment = Deployment.by_name().get(self.service.name)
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
        live = {each: logical for each, logical in self.description.items() if isinstance(logical.element, LiveInput)}
        return look_up(live, name, "live input")


def _description_of(service: Service) -> Description:
    return service.started if service.status in ACTIVE else service.description


class Services:
    """Any thread may use it. Reading never waits for a change."""

    def __init__(
        self, folder: Path, definitions: Definitions, own: Callable[[], Iterable[Service]], apart: Mapping[str, Apart]
    ) -> None:
        """`own` gives the services of the program, which can be watched, started and stopped, but not replaced."""
        self._folder, self._definitions, self._own = folder, definitions, own
        self._shelf = Shelf(folder, "services")
        self._sent: dict[str, Served] = {}
        self.apart = apart
        """The program's services that have processes of their own. No other method here knows them."""
        self._lookouts: dict[str, Lookout] = {}
        self._looking = threading.Lock()
        for served in self.all().values():
            self._look_out(served.service)

    def all(self) -> dict[str, Served]:
        """Return the services by name."""
        served = self._sent.copy()
        for service in self._own():
            if not isinstance(service, HiddenService):
                served[service.name] = Served(service, fences.fences_in(_description_of(service)))
        return served

    def __getitem__(self, name: str) -> Served:
        return look_up(self.all(), name, "service")

    def lookout(self, name: str) -> Lookout:
        """Return what is noted of a service for maps. For one that the program made after the server, it begins now."""
        return self._lookouts.get(name) or self._look_out(self[name].service)

    def restore(self) -> None:
        """Bring back what was kept. One that fails shows as failed, and the others go on."""
        for name, record in self._shelf.read().items():
            if name in self.all() or name in self.apart:
                notify(f"the kept service {name} is left out, because this program has one of that name.")
                continue
            sent = Sent(**record)
            try:
                self._deploy(name, sent, start=sent.started)
            except (Error, OSError) as error:
                notify(f"the kept service {name} cannot be brought back: {describe(error)}")
                self._sent[name] = Served(HiddenService(name), {}, sent, describe(error))

    def put(self, name: str, text: str) -> bool:
        """Check and keep a service, swap it in if its name is running, and tell whether it is new."""
        with self._shelf.changing(name):
            old = self.all().get(name)
            sent = replace(self._kept(old), text=text) if old else Sent(text)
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
        with self._shelf.changing(name):
            self.stop(name)
            with contextlib.suppress(FileNotFoundError):  # first, so that no later service of this name finds it
                shutil.rmtree(self._shelf.state_of(name))
            self._shelf.remove(name)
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
                    edits = {tuple(each[:3]): each for each in served.sent.fence_edits}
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
                with self._shelf.changing(name):
                    if served.status == "finished":
                        self.stop(name)
                    served.service.stop()
                    self._forget(name)
        while self._lookouts:
            self._lookouts.popitem()[1].close()

    def _look_out(self, service: Service) -> Lookout:
        with self._looking:
            if service.name not in self._lookouts:
                self._lookouts[service.name] = Lookout(service)
            return self._lookouts[service.name]

    def _forget(self, name: str) -> None:
        self._lookouts.pop(name, None)
        Deployment.forget(name)

    def _changing(self, served: Served) -> contextlib.AbstractContextManager[Any]:
        return self._shelf.changing(served.service.name) if served.sent else contextlib.nullcontext()

    def _kept(self, served: Served) -> Sent:
        if served.sent is None:
            raise RefusalError(409, f"{served.service.name} belongs to the program that runs it. Change it there.")
        return served.sent

    def _keep(self, served: Served) -> None:
        assert served.sent is not None
        self._shelf.write(served.service.name, vars(served.sent))
        self._sent[served.service.name] = served

    def _deploy(self, name: str, sent: Sent, *, start: bool) -> None:
        document = read_document(sent.text)
        if str(document.get("name", name)) != name:
            raise Error(f"the file's name is {document['name']!r}, and the address says {name!r}. Make them the same.")
        if isinstance(own := document.get("definitions") or {}, dict):
            document["definitions"] = self._definitions.plain | own
        with confined_to(self._folder):
            nodes, collections = read_service(document, vet)
        sent = replace(sent, fence_edits=[each for each in sent.fence_edits if each[0] in collections])
        _edit_again(collections, sent)
        versions = {name: each.current() for name, each in collections.items()}
        service = HiddenService(name, Draft.of_nodes(nodes))
        if any(isinstance(logical.element, LiveInput) for logical in service.description.values()):
            service.state = self._shelf.state_of(name)
        try:
            service.check()
            if not any(logical.kind == "output" for logical in service.description.values()):
                raise Error("it has no outputs, so there is nothing to run.")
            if start:
                self._look_out(service)
                service.start(send=sent.send)
                # A checkpoint brings back the fences of its time, which may have been edited since.
                _edit_again(
                    {key: each for key, each in collections.items() if each.current() is not versions[key]}, sent
                )
        except BaseException:
            if name in self._sent:
                Deployment.named(name).newest = self._sent[name].service
            else:
                self._forget(name)
            raise
        self._keep(Served(service, collections, sent))


def _edit_again(collections: Mapping[str, Geofences], sent: Sent) -> None:
    for collection, edited in collections.items():
        with edited.editing():
            for _, *change in (each for each in sent.fence_edits if each[0] == collection):
                fences.edit(edited, *change)


class HiddenService(Service):
    """A service that the server has made, and so not one of the program's own."""

    def __init__(self, name: str, draft: Draft | None = None) -> None:
        super().__init__(name, state=False)
        if draft is not None:
            self._draft = draft
