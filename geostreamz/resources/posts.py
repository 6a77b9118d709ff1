"""Reading a request's body, and saying what came of its records: for the ``http`` input and for the API."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence

from aiohttp import web
from aiohttp.http import HttpProcessingError

from geostreamz.events.definition import Definition
from geostreamz.formats.lots import Lot
from geostreamz.messages import Error
from geostreamz.resources.budget import BUDGET, SMALL_MESSAGE
from geostreamz.resources.connections import Connection

RETRY_LATER = {"Retry-After": "5"}
_SECONDS_FOR_A_BODY = 60
_SECONDS_FOR_THE_BUDGET = 20
_SECONDS_BETWEEN_BLOCKS = 2.0  # a sender that is silent for longer counts as idle


class RefusalError(Error):
    """A request that cannot be met, with its HTTP status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@contextlib.asynccontextmanager
async def body_of(request: web.Request, most: int) -> AsyncIterator[bytes]:
    """Give a whole body of at most so many bytes, once it is unpacked. A large one holds its budget in the block."""
    if (request.content_length or 0) > most:
        raise _too_large(most)
    body = await _read(request, b"", min(SMALL_MESSAGE, most))
    if len(body) <= min(SMALL_MESSAGE, most):
        yield body
        return
    size = None if "Content-Encoding" in request.headers else request.content_length
    reservation = BUDGET.reserve(size or most)
    try:
        try:
            await asyncio.wait_for(asyncio.wrap_future(reservation.granted), _SECONDS_FOR_THE_BUDGET)
        except TimeoutError:
            raise RefusalError(503, "too many large bodies are being read. Send the request again later.") from None
        if len(body := await _read(request, body, most)) > most:
            raise _too_large(most)
        yield body
    finally:
        BUDGET.release(reservation)


async def _read(request: web.Request, start: bytes, enough: int) -> bytes:
    """Read on to the end of the body, or until there is more than `enough`."""
    blocks, size, connection = [start], len(start), Connection.of(request.transport)
    try:
        async with asyncio.timeout(_SECONDS_FOR_A_BODY):
            while size <= enough:
                connection.keep(_SECONDS_BETWEEN_BLOCKS)
                if not (block := await request.content.readany()):
                    break
                blocks.append(block)
                size += len(block)
    except TimeoutError:
        raise RefusalError(408, f"the body did not come within {_SECONDS_FOR_A_BODY} s.") from None
    except (web.RequestPayloadError, HttpProcessingError, OSError):
        raise RefusalError(400, "the body is cut off, or is not what its Content-Encoding says.") from None
    finally:
        connection.keep()
    return b"".join(blocks)


def _too_large(most: int) -> RefusalError:
    return RefusalError(413, f"the body is over {most >> 20} MB. Send it in parts.")


def receipt(lots: Sequence[Lot], definition: Definition | None) -> dict[str, int]:
    """Return how many records were taken. Refuse only if none was, since an error has the sender repeat them all."""
    raws = [lot.raw(definition) for lot in lots]
    reasons, received = [each.reason for raw in raws for each in raw.refused], sum(len(raw.positions) for raw in raws)
    if reasons and not received:
        raise RefusalError(400, reasons[0])
    return {"received": received, "unreadable": len(reasons)}
