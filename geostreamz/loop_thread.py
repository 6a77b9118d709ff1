"""An event loop in a thread of its own, for an element that talks to another system."""

import asyncio
import threading
import weakref
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import AsyncExitStack
from typing import Any, TypeVar

_Result = TypeVar("_Result")
_SECONDS_TO_CLOSE = 5.0


class LoopThread:
    """Runs coroutines for callers that are not async. It ends when it is closed, or no longer referred to."""

    def __init__(self, name: str, *, needs_add_reader: bool = False) -> None:
        """Windows' default loop has no ``add_reader``. The loop that has it takes only 512 sockets there."""
        self.loop = asyncio.SelectorEventLoop() if needs_add_reader else asyncio.new_event_loop()
        self.exits = AsyncExitStack()
        """What to close on the loop when it ends."""
        self._thread = threading.Thread(target=_serve, args=(self.loop, self.exits), name=name, daemon=True)
        self._thread.start()
        self._stop = weakref.finalize(self, _stop, self.loop, self._thread)

    def start(self, work: Coroutine[Any, Any, _Result]) -> Future[_Result]:
        """Begin some work, and return at once."""
        return asyncio.run_coroutine_threadsafe(work, self.loop)

    def run(self, work: Callable[[], Awaitable[_Result]]) -> _Result:
        """Do some work, and wait for it. An interrupt cancels it."""

        async def awaited() -> _Result:
            return await work()

        future = self.start(awaited())
        try:
            return future.result()
        finally:
            future.cancel()

    def close(self) -> None:
        """Cancel all work, and close what is in `exits`."""
        self._stop()


def _stop(loop: asyncio.AbstractEventLoop, thread: threading.Thread) -> None:
    loop.call_soon_threadsafe(loop.stop)
    if thread is not threading.current_thread():
        thread.join(_SECONDS_TO_CLOSE)


def _serve(loop: asyncio.AbstractEventLoop, exits: AsyncExitStack) -> None:
    async def wind_up() -> None:
        for task in (tasks := asyncio.all_tasks() - {asyncio.current_task()}):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await exits.aclose()

    asyncio.set_event_loop(loop)
    try:
        loop.run_forever()
        loop.run_until_complete(wind_up())
    finally:
        loop.close()
