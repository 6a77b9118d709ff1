"""Hands over an input's records together with its position, when the service has a journal."""

import base64
import json
import time
import zlib
from collections.abc import Callable
from typing import Any

from geostreamz.graph.input import Records
from geostreamz.inputs.connector import Reception

_MOST_ROWS = 50_000
_MOST_SECONDS = 1.0


class Bookmark:
    """A position may be as large as the source, so records wait here to share one. Each look is a ``with`` block.

    Whenever `take` is called, and at the end of a block, the position must cover just the records taken before.
    """

    def __init__(self, reception: Reception, position: Callable[[], Any]) -> None:
        """`position` gives JSON values."""
        self._reception, self._position = reception, position
        stored = reception.intake.position
        self._text = zlib.decompress(base64.b64decode(stored)) if stored else b"null"
        self._lots: list[Records] = []
        self._rows, self._since = 0, 0.0

    def last(self) -> Any:
        """Return the position that was last handed over, perhaps by an earlier run, or None."""
        return json.loads(self._text)

    async def take(self, lot: Records) -> None:
        """Do as `Reception.take`. With a journal, a stop during the wait leaves the records at their source."""
        if not self._reception.intake.durable:
            await self._reception.take([lot])
            return
        if self._lots and (self._rows >= _MOST_ROWS or time.monotonic() - self._since >= _MOST_SECONDS):
            self._hand_over()
        await self._reception.room()
        self._reception.give([])
        self._since = self._since if self._lots else time.monotonic()
        self._lots.append(lot)
        self._rows += len(lot)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        # A position that has moved with no record can wait for room.
        if self._reception.intake.durable and (self._lots or self._reception.intake.has_room()):
            self._hand_over()

    def _hand_over(self) -> None:
        intake, text = self._reception.intake, json.dumps(self._position(), separators=(",", ":")).encode()
        lots, self._lots, self._rows = self._lots, [], 0
        if text == self._text:
            self._reception.hand_over(lots)
        else:
            intake.put_all(lots, base64.b64encode(zlib.compress(text, 1)).decode())
            self._text = text
