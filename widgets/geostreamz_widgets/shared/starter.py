"""What a widget's Start button does."""

from collections.abc import Iterable

import geostreamz as gs
from geostreamz.extension import FenceFile, Watch


class Starter:
    """The starter of a service, with the watches that make inputs run though nothing reads them."""

    def __init__(self) -> None:
        self._watches: list[Watch] = []

    def start(self, service: gs.Service, unread: Iterable[str] = (), *, send: bool = False) -> None:
        """Start the service, or apply its edits, with its files of fences as they are now."""
        for logical in service.description.values():
            if isinstance(fences := getattr(logical.element, "fences", None), gs.Geofences):
                _read_again(fences)
        before, self._watches = self._watches, [service.watch(name, lambda batch: None) for name in unread]
        try:
            if service.status in ("running", "paused", "failing", "scheduled"):
                service.start(send=send or service.sending)  # Apply must not silence a service that was told to send
            else:
                service.start(send=send, **service.started_with)
        finally:
            for watch in before:
                watch.close()

    def close(self) -> None:
        """Let the inputs that nothing reads stop."""
        watches, self._watches = self._watches, []
        for watch in watches:
            watch.close()


def _read_again(fences: gs.Geofences) -> None:
    """A saved service names the file of fences that are unedited, so a start must give the rows that it would."""
    if isinstance(file := fences.origin, FenceFile) and not fences.followed and file.path.path.exists():
        fences.replace(file.load())
        fences.origin = file
