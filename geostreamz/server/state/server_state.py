"""All that one server looks after."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from geostreamz.messages import Error, describe
from geostreamz.server.state.child_service import Apart
from geostreamz.server.state.definitions import Definitions
from geostreamz.server.state.generators import Generators
from geostreamz.server.state.services import Services
from geostreamz.server.state.store import hidden_folder
from geostreamz.service.service import Service


class Estate:
    """The definitions, services and generators of a folder, which it has to itself until it is closed."""

    def __init__(
        self, folder: Path, own: Callable[[], Iterable[Service]], apart: Iterable[Apart] = (), *, locked: bool = True
    ) -> None:
        """`own` and `apart` are the program's services, here and in children. A child's estate is not `locked`."""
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
        self.definitions = Definitions(folder)
        self.services = Services(folder, self.definitions, own, {each.name: each for each in apart})
        self.generators = Generators(folder, self.ask)

    def ask(self, function: Callable[..., Any], service: str, *arguments: Any) -> Any:
        """Call ``function(estate, service, *arguments)`` in whichever process has the service."""
        if apart := self.services.apart.get(service):
            return apart.ask("POST", function, service, *arguments).result()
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
