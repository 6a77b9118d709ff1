"""Small requests that wait together, and are then decoded, handed over and stored as one."""

import asyncio
from collections.abc import Awaitable, Callable

from geostreamz.connectors.base.connector import Reception
from geostreamz.formats.bodies import read_body, read_lone_records
from geostreamz.formats.decode.chunks import RawChunk
from geostreamz.formats.format import Format

HandOver = Callable[[Callable[[], list[RawChunk]]], Awaitable[str | None]]
"""Waits for room, reads chunks and has them kept. It returns why that could not be, or None."""
Outcome = list[RawChunk] | str | None
"""The chunks of a request, or why it should be sent again. None says that it was one sound record."""


class SmallRequests:
    """The requests that have come since the last were stored. The input's loop owns it.

    A fleet whose devices each post one fix would otherwise pay for decoding and for the disk once for each.
    """

    def __init__(self, format: Format, reception: Reception, hand_over: HandOver) -> None:
        self._format, self._reception, self._hand_over = format, reception, hand_over
        self._waiting: list[tuple[bytes | list[RawChunk], asyncio.Future[Outcome]]] = []
        self._working: asyncio.Task[None] | None = None

    def add(self, request: bytes | list[RawChunk]) -> asyncio.Future[Outcome]:
        """Queue the chunks of a request, or a body that `is_lone_record`. Return what is done once it is kept."""
        outcome: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        self._waiting.append((request, outcome))
        self._working = self._working or asyncio.create_task(self._work())
        return outcome

    async def _work(self) -> None:
        try:
            while self._waiting:
                await self._keep_waiting()
        finally:
            self._working = None

    async def _keep_waiting(self) -> None:
        waiting, self._waiting = self._waiting, []
        outcomes: list[Outcome] = [None] * len(waiting)

        def read() -> list[RawChunk]:
            definition, bodies = self._reception.definition, [body for body, _ in waiting if isinstance(body, bytes)]
            if len(bodies) == len(waiting) and (chunk := read_lone_records(self._format, bodies, definition)):
                return [chunk]
            apart = [read_body(self._format, own, definition) if isinstance(own, bytes) else own for own, _ in waiting]
            outcomes[:] = apart
            return [chunk for chunks in apart for chunk in chunks]

        refusal: str | None = "the input has stopped."
        try:
            refusal = await self._hand_over(read)
        finally:
            for (_, future), outcome in zip(waiting, outcomes, strict=True):
                if not future.done():
                    future.set_result(refusal or outcome)
