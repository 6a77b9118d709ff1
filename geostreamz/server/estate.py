"""All that one server looks after."""

from collections.abc import Callable, Iterable
from pathlib import Path

from geostreamz.messages import Error
from geostreamz.server.definitions import Definitions
from geostreamz.server.generators import Generators
from geostreamz.server.services import Services
from geostreamz.service.service import Service


class Estate:
    """The definitions, services and generators of a folder."""

    def __init__(self, folder: Path, own: Callable[[], Iterable[Service]]) -> None:
        if folder.exists() and not folder.is_dir():
            raise Error(f"{folder} is a file, and the server needs a folder.")
        self.folder = folder
        self.definitions = Definitions(folder)
        self.services = Services(folder, self.definitions, own)
        self.generators = Generators(folder, self.services)

    def restore(self) -> None:
        """Bring back what the last server in this folder had."""
        self.services.restore()
        self.generators.restore()

    def close(self) -> None:
        """Stop what was sent through the API."""
        self.generators.close()
        self.services.close()
