"""The whole state of one server."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from geostreamz.messages import Error, describe
from geostreamz.server.state.child_service import ChildService
from geostreamz.server.state.definitions import ServerDefinitions
from geostreamz.server.state.generators import Generators
from geostreamz.server.state.publishing import push_generated
from geostreamz.server.state.services import Services
from geostreamz.server.state.store import hidden_folder
from geostreamz.service.service import Service


class ServerState:
    """The definitions, services and generators of a folder, which it has to itself until it is closed."""

    def __init__(
        self,
        folder: Path,
        own: Callable[[], Iterable[Service]],
        children: Iterable[ChildService] = (),
        *,
        locked: bool = True,
    ) -> None:
        """`own` and `children` are the program's services, here and in children. A child's state is not `locked`."""
        if folder.exists() and not folder.is_dir():
            raise Error(f"{folder} is a file, and the server needs a folder.")
        try:
            self._lock = FileLock(hidden_folder(folder) / "lock", thread_local=False)
            if locked:
                self._lock.acquire(blocking=False)
        except Timeout:
            raise Error(f"another server is using the folder {folder}. Stop it, or give this one another.") from None
        except OSError as error:
            raise Error(f"the server cannot write in {folder}. Give it another folder: {describe(error)}") from None
        self.folder = folder
        self.definitions = ServerDefinitions(folder)
        self.services = Services(folder, self.definitions, own, {child.name: child for child in children})
        self.generators = Generators(folder, partial(self.ask, _push))

    def ask(self, function: Callable[..., Any], service: str, *arguments: Any) -> Any:
        """Call ``function(state, service, *arguments)`` in whichever process has the service."""
        if child := self.services.children.get(service):
            return child.ask("POST", function, service, *arguments).result()
        return function(self, service, *arguments)

    def restore(self) -> None:
        """Bring back what the last server in this folder had."""
        self.services.restore()
        self.generators.restore()

    def close(self) -> None:
        """Stop what was sent through the API, and leave the folder to the next server."""
        try:
            self.generators.close()
            self.services.close()
        finally:
            self._lock.release()


def _push(state: ServerState, *arguments: Any) -> None:
    push_generated(state.services, *arguments)
