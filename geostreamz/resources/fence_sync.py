"""Keeps a collection of fences in step with its source."""

import threading
from datetime import timedelta
from typing import Protocol

from geostreamz.geo.fences.geofences import Geofences
from geostreamz.messages import Error


class WatchedSource(Protocol):
    """A source of fences that can tell when it has changed."""

    def state(self) -> object:
        """Return something cheap that changes when the fences do."""

    def read(self) -> Geofences:
        """Return the fences as they are now."""


class FenceSync:
    """The link between fences and their source. Any step's thread may call it, and a lock reads each change once."""

    def __init__(self, source: WatchedSource, state: object, refresh: timedelta) -> None:
        self.source, self.refresh = source, refresh
        self._state = state
        self._turn = threading.Lock()

    def connect(self, fences: Geofences) -> None:
        """Do nothing, since a file has been read already."""

    def catch_up(self, fences: Geofences) -> None:
        """Replace `fences` with those of the source, if that has changed."""
        with self._turn:
            if (state := self.source.state()) == self._state:
                return
            new = self.source.read()
            if self.source.state() != state:
                raise Error("the fences changed while they were being read.")
            fences.replace(new)
            fences.origin, self._state = self.source, state
