"""A broker's messages, from when they are handed over until they may be acknowledged."""

import contextlib
from collections import deque
from concurrent.futures import Future
from typing import Any

from geostreamz.connectors.base.connector import Reception

SECONDS_TO_KEEP = 2.0
"""How long a connection that ends waits for the journal. What is not acknowledged by then comes again."""


class PendingMessages:
    """The messages that wait for the journal before they are acknowledged.

    Reading goes on while the journal is written, so that many messages share one write.
    """

    def __init__(self, reception: Reception) -> None:
        self._reception = reception
        self._waiting: deque[tuple[Future[None], list[Any]]] = deque()

    def add(self, messages: list[Any]) -> "Future[None]":
        """Note messages whose records have been handed over. Return what is done once they are due."""
        self._waiting.append((kept := self._reception.when_kept(), messages))
        return kept

    def due(self, seconds: float = 0.0) -> list[Any]:
        """Return the messages that may now be acknowledged, in order, after waiting that long for them all."""
        if seconds and self._waiting:
            with contextlib.suppress(TimeoutError):
                self._waiting[-1][0].exception(seconds)
        messages = []
        while self._waiting and self._waiting[0][0].done() and not self._waiting[0][0].exception():
            messages += self._waiting.popleft()[1]
        return messages

    def check(self) -> None:
        """Raise the `OSError` for which some will never be due."""
        if self._waiting and self._waiting[0][0].done():
            self._waiting[0][0].result()
