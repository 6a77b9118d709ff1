"""The generators that a server keeps."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from geostreamz.connectors.http.request_bodies import RefusalError
from geostreamz.inputs import Generator
from geostreamz.locations import confined_to
from geostreamz.messages import Error, describe, notify
from geostreamz.server.state.names import look_up
from geostreamz.server.state.publishing import Publisher, Push
from geostreamz.server.state.store import RecordStore
from geostreamz.server.state.vetting import read_document, vet
from geostreamz.tools.importers.sas import read_sas


class Generators:
    """The generators of a server. Any thread may use them. Reading never waits for a change."""

    def __init__(self, folder: Path, push: Push) -> None:
        self._folder, self._push = folder, push
        self._store = RecordStore(folder, "generators")
        self._publishers: dict[str, Publisher] = {}

    def all(self) -> dict[str, Publisher]:
        """Return the generators by name."""
        return self._publishers.copy()

    def __getitem__(self, name: str) -> Publisher:
        return look_up(self.all(), name, "generator")

    def restore(self) -> None:
        """Bring back what was kept. None is started: made-up events should flow only when someone asks."""
        for name, record in self._store.read().items():
            try:
                self._publishers[name] = self._read(name, record["text"])
            except (Error, OSError) as error:
                notify(f"the kept generator {name} cannot be brought back: {describe(error)}")

    def put(self, name: str, text: str, *, overwrite: bool) -> bool:
        """Check and keep a generator, stop any that it replaces, and tell whether it is new."""
        with self._store.changing(name):
            old = self._publishers.get(name)
            if old and not overwrite:
                raise RefusalError(409, f"there is a generator {name!r} already. Add overwrite=true to replace it.")
            publisher = self._read(name, text)
            if old:
                old.stop()
            self._store.write(name, {"text": text})
            self._publishers[name] = publisher
        return old is None

    def set_state(self, name: str, state: str, pace: Mapping[str, Any]) -> None:
        """Start, stop or initialize a generator."""
        with self._store.changing(self[name].name):
            if state == "started":
                self[name].start(pace)
            elif pace:
                raise Error(f"{min(pace)} goes with value=started.")
            elif state == "stopped":
                self[name].stop()
            else:
                self[name].initialize()

    def remove(self, name: str) -> None:
        """Stop a generator, and forget it."""
        with self._store.changing(self[name].name):
            self[name].stop()
            self._store.remove(name)
            del self._publishers[name]

    def close(self) -> None:
        """Have them all stop. One that waits for room ends when its service does."""
        for publisher in self.all().values():
            publisher.stop(wait=False)

    def _read(self, name: str, text: str) -> Publisher:
        with confined_to(self._folder):
            if text.lstrip().startswith("<"):
                generator, service, target = read_sas(text, self._folder)
                if not (service and target):
                    raise Error("it needs a <publish-target>: dfESP://host:port/SERVICE/query/INPUT.")
            else:
                options = read_document(text)
                service, target = (str(options.pop(key, None) or "") for key in ("service", "input"))
                if not (service and target):
                    raise Error("say where it publishes, with 'service' and 'input'.")
                generator = Generator(**options)
            vet(generator)
            if generator.speed:
                raise Error("speed: a generator of the API is paced by count. Give 'rate' in its place.")
            return Publisher(name, generator, service, target, self._push)
