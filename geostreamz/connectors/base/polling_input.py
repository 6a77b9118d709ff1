"""The base of inputs that poll their source."""

import asyncio
import logging
from abc import abstractmethod
from collections.abc import Awaitable, Callable
from datetime import timedelta

from geostreamz.connectors.base.connector import Connector, Reception
from geostreamz.contracts.durations import Duration
from geostreamz.contracts.link_errors import LinkError, backoff
from geostreamz.contracts.sampler import Sampler
from geostreamz.messages import describe

_log = logging.getLogger(__name__)
PollOnce = Callable[[], Awaitable[None]]


class PollingInput(Connector):
    """An input that polls its source. One poll ends before the next begins.

    After a failure, the wait doubles up to `every` or 30 s.
    """

    every: Duration = timedelta(seconds=30)
    """The time from the start of one poll to the start of the next."""
    wait_for_source: bool = False
    """Start even if the other system is down, and go on trying. A wrong password still fails the start."""

    @abstractmethod
    async def prepare(self, reception: Reception) -> PollOnce:
        """Return what takes one poll.

        That sets `Reception.has_connected` as soon as the source has proved sound, and before it hands anything over.
        """

    async def begin(self, reception: Reception) -> None:
        polling = asyncio.create_task(self._repeat(await self.prepare(reception), reception))
        reception.exits.callback(polling.cancel)
        connected = asyncio.create_task(reception.has_connected.wait())
        await asyncio.wait([polling, connected], return_when=asyncio.FIRST_COMPLETED)
        if polling.done():
            polling.result()

    async def _repeat(self, poll: PollOnce, reception: Reception) -> None:
        every, clock = self.every.total_seconds(), asyncio.get_running_loop().time
        failures, healthy = 0, False
        while True:
            began = clock()
            try:
                await poll()
            except Exception as error:
                may_wait = self.wait_for_source and isinstance(error, LinkError) and error.passing
                if not (reception.has_connected.is_set() or may_wait):
                    raise
                _log.debug("%s failed to poll", self.type, exc_info=True)
                reception.failed(describe(error))
                reception.has_connected.set()
                failures, healthy = failures + 1, False
                pause = backoff(failures, first=min(every, 2.0), longest=max(every, 30.0))
                await reception.wait_to_retry(max(pause, getattr(error, "wait", None) or 0.0))
                continue
            if not healthy:  # not at every poll, so that a source which has frozen can count as stalled
                reception.connected()
            failures, healthy = 0, True
            pause = max(began + every - clock(), 0.0)
            if isinstance(reception.context, Sampler):
                reception.context.nothing_for(pause)
            await asyncio.sleep(pause)
