"""Hands over the records of a poll at a source, together with its position."""

import base64
import json
import time
import zlib
from collections.abc import Callable
from typing import Any

from geostreamz.connectors.base.connector import Reception
from geostreamz.formats.decode.chunks import RawChunk, as_message

MOST_ROWS_OF_A_POLL = 250_000
MOST_ROWS_WAITING = 50_000
_MOST_SECONDS = 1.0


class Bookmark:
    """The position of a polling input, which is handed over together with the records that it covers.

    A position may be as large as the source, so records wait here to share one. Each poll is a ``with`` block.
    Whenever `take` is called, and at the end of a block, the position must cover just the records taken before.
    """

    def __init__(self, reception: Reception, position: Callable[[], Any], *, of_pages: bool = True) -> None:
        """`position` gives JSON values. With `of_pages`, the chunks of a poll are sorted as one message."""
        self._reception, self._position = reception, position
        self._of_pages = of_pages
        stored = reception.context.position
        self._text = zlib.decompress(base64.b64decode(stored)) if stored else b"null"
        self._chunks: list[RawChunk] = []
        self._rows, self._since = 0, 0.0
        self._has_polled = False

    def last(self) -> Any:
        """Return the position that was last handed over, perhaps by an earlier run, or None."""
        return json.loads(self._text)

    async def take(self, chunk: RawChunk) -> None:
        """Do as `Reception.take`. A stop during the wait may leave the records at their source."""
        context = self._reception.context
        if context.sampling or not (context.durable or self._of_pages):
            await self._reception.room()
            self._reception.deliver([chunk])
            return
        if self._chunks and self._is_due():
            self._hand_over()
        await self._reception.room()
        self._reception.deliver([])
        self._since = self._since if self._chunks else time.monotonic()
        self._chunks.append(chunk)
        self._rows += len(chunk)

    def __enter__(self) -> None:
        context = self._reception.context
        if not (self._has_polled or context.durable or context.sampling):  # with no journal, only a stop needs it
            self._reception.exits.callback(self._hand_over, at_stop=True)
        self._has_polled = True

    def __exit__(self, *_: object) -> None:
        # A position that has moved with no record can wait for room.
        if self._chunks or (self._reception.context.durable and self._reception.has_room()):
            self._hand_over()

    def _is_due(self) -> bool:
        if self._of_pages:
            return self._rows >= MOST_ROWS_OF_A_POLL
        return self._rows >= MOST_ROWS_WAITING or time.monotonic() - self._since >= _MOST_SECONDS

    def _hand_over(self, *, at_stop: bool = False) -> None:
        context, chunks, self._chunks, self._rows = self._reception.context, self._chunks, [], 0
        is_kept = context.durable or at_stop
        text = json.dumps(self._position(), separators=(",", ":")).encode() if is_kept else self._text
        if chunks and self._of_pages:
            chunks = [as_message(chunks, context.definition)]
        if text == self._text:
            self._reception.enqueue(chunks)
        else:
            context.put_all(chunks, base64.b64encode(zlib.compress(text, 1)).decode())
            self._text = text
