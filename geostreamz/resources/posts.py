"""Reading a request's body, and saying what came of its records: for the ``http`` input and for the API."""

import asyncio
from collections.abc import Sequence

from aiohttp import web
from aiohttp.http import HttpProcessingError

from geostreamz.events.definition import Definition
from geostreamz.formats.lots import Lot
from geostreamz.messages import Error

_SECONDS_FOR_A_BODY = 60


class RefusalError(Error):
    """A request that cannot be met, with its HTTP status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


async def body_of(request: web.Request, most: int) -> bytes:
    """Return a whole body of at most so many bytes, once it is unpacked."""
    too_large = RefusalError(413, f"the body is over {most >> 20} MB. Send it in parts.")
    if (request.content_length or 0) > most:
        raise too_large
    try:
        async with asyncio.timeout(_SECONDS_FOR_A_BODY):
            return await (request if request.client_max_size == most else request.clone(client_max_size=most)).read()
    except web.HTTPRequestEntityTooLarge:
        raise too_large from None
    except TimeoutError:
        raise RefusalError(408, f"the body did not come within {_SECONDS_FOR_A_BODY} s.") from None
    except (web.RequestPayloadError, HttpProcessingError, OSError):
        raise RefusalError(400, "the body is cut off, or is not what its Content-Encoding says.") from None


def receipt(lots: Sequence[Lot], definition: Definition | None) -> dict[str, int]:
    """Return how many records were taken. Refuse only if none was, since an error has the sender repeat them all."""
    raws = [lot.raw(definition) for lot in lots]
    reasons, received = [each.reason for raw in raws for each in raw.refused], sum(len(raw.positions) for raw in raws)
    if reasons and not received:
        raise RefusalError(400, reasons[0])
    return {"received": received, "unreadable": len(reasons)}
