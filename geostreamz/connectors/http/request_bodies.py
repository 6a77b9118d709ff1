"""Reading a request's body, and saying what came of its records: for the ``http`` input and for the API."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import Future

from aiohttp import web
from aiohttp.http import HttpProcessingError

from geostreamz.connectors.net.budget import BUDGET, BudgetClaim
from geostreamz.connectors.net.connections import Connection
from geostreamz.events.definition import Definition
from geostreamz.formats.decode.chunks import RawChunk
from geostreamz.messages import Error

RETRY_LATER = {"Retry-After": "5"}
_SMALL_BODY = 4096
_SECONDS_FOR_A_BODY = 60
SECONDS_FOR_THE_BUDGET = 20
_SECONDS_BETWEEN_BLOCKS = 2.0  # a sender that is silent for longer counts as idle


class RefusalError(Error):
    """A request that cannot be met, with its HTTP status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def small_body(request: web.Request) -> bytes | None:
    """Return a body that is small, is not packed, and came whole with its headers. It needs no budget."""
    content = request.content
    is_whole = content.is_eof() and not content.exception() and "Content-Encoding" not in request.headers
    return content.read_nowait() if is_whole and content.total_bytes <= _SMALL_BODY else None


@contextlib.asynccontextmanager
async def body_of(request: web.Request, most: int) -> AsyncIterator[bytes]:
    """Give a whole body of at most so many bytes, once it is unpacked. It holds its budget in the block."""
    if (request.content_length or 0) > most:
        raise _too_large(most)
    claim = BudgetClaim()
    try:
        yield await _read(request, claim, most)
    finally:
        BUDGET.release(claim)


async def _read(request: web.Request, claim: BudgetClaim, most: int) -> bytes:
    blocks: list[bytes] = []
    size, waited, connection = 0, 0.0, Connection.of(request.transport)
    try:
        async with asyncio.timeout(_SECONDS_FOR_A_BODY) as limit:
            while True:
                connection.keep(_SECONDS_BETWEEN_BLOCKS)
                if not (block := await request.content.readany()):
                    return b"".join(blocks)
                blocks.append(block)
                if (size := size + len(block)) > most:
                    raise _too_large(most)
                if granted := BUDGET.grow(claim, size):
                    connection.keep()
                    waited += await _wait(granted, SECONDS_FOR_THE_BUDGET - waited, limit)
                connection.read_by(size // 2)
    except TimeoutError:
        raise RefusalError(408, f"the body did not come within {_SECONDS_FOR_A_BODY} s.") from None
    except (web.RequestPayloadError, HttpProcessingError, OSError):
        raise RefusalError(400, "the body is cut off, or is not what its Content-Encoding says.") from None
    finally:
        blocks.clear()  # which the traceback of a refusal would hold
        connection.read_by(0)
        connection.keep()


async def _wait(granted: Future[None], seconds: float, senders_limit: asyncio.Timeout) -> float:
    """Wait for the budget, which does not count against the sender, and return how long that took."""
    began, deadline = time.monotonic(), senders_limit.when() or 0.0
    senders_limit.reschedule(None)
    try:
        async with asyncio.timeout(seconds):
            await asyncio.wrap_future(granted)
    except TimeoutError:
        raise RefusalError(503, "too many bodies are being read. Send the request again later.") from None
    senders_limit.reschedule(deadline + (waited := time.monotonic() - began))
    return waited


def _too_large(most: int) -> RefusalError:
    return RefusalError(413, f"the body is over {most >> 20} MB. Send it in parts.")


def receipt(chunks: Sequence[RawChunk], definition: Definition | None) -> dict[str, int]:
    """Return how many records were taken. Refuse only if none was, since an error has the sender repeat them all."""
    raws = [chunk.raw(definition) for chunk in chunks]
    reasons, received = (
        [reject.reason for raw in raws for reject in raw.refused],
        sum(len(raw.positions) for raw in raws),
    )
    if reasons and not received:
        raise RefusalError(400, reasons[0])
    return {"received": received, "unreadable": len(reasons)}
