"""Reads again the records that only a live input's other system keeps, however often that has to be tried."""

from collections.abc import Callable
from itertools import count
from typing import Any

from geostreamz.contracts.input import LiveInput, Rereader
from geostreamz.contracts.link_errors import backoff
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import TypedRecords


class RetryingRereader:
    """An input's `Rereader`, which connects anew after each failure. One thread at a time may use it."""

    def __init__(self, wait: Callable[[Exception, float], None]) -> None:
        """`wait` is given each error, and the seconds until the next try. It raises to make no more."""
        self._wait = wait
        self._rereader: Rereader | None = None

    def read(self, element: LiveInput, place: Any, definition: Definition | None) -> TypedRecords:
        """Do as `Rereader.read`."""
        failures = count(1)
        while True:
            try:
                self._rereader = self._rereader or element.rereader()
                return self._rereader.read(place, definition)
            except Exception as error:  # noqa: BLE001 - `wait` raises those that are not worth another try
                self.close()
                self._wait(error, backoff(next(failures)))

    def close(self) -> None:
        """Let go of the other system, until the next `read`."""
        rereader, self._rereader = self._rereader, None
        if rereader:
            rereader.close()
