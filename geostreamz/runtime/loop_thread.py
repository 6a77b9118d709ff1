"""An event loop in a thread of its own, so that a busy cell holds nothing up."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError
from typing import Any, TypeVar

from geostreamz.messages import Error
from geostreamz.runtime.worker import Worker

_Result = TypeVar("_Result")


class EndedError(Exception):
    """The loop ended before it could do what was asked."""


class LoopThread:
    """Runs until `end` is called on it."""

    def __init__(self, name: str) -> None:
        self.loop = asyncio.new_event_loop()
        self._lock = threading.Lock()
        self._ending = False
        self._over = self.loop.create_future()
        self._thread = threading.Thread(target=self._serve, name=f"geostreamz loop: {name}", daemon=True)
        self._thread.start()

    def call(self, work: Callable[[], Coroutine[Any, Any, _Result]]) -> _Result:
        """Run `work` on the loop and wait for it. An interrupt cancels it."""
        if self.is_inside():
            raise Error("a service cannot be waited for by one of its own steps, outputs or watchers.")
        with self._lock:
            if self._ending:
                raise EndedError
            future = asyncio.run_coroutine_threadsafe(work(), self.loop)
        try:
            return future.result()
        except CancelledError:
            raise EndedError from None
        except KeyboardInterrupt:
            future.cancel()
            raise

    def is_inside(self) -> bool:
        """Tell whether the calling thread is the loop's, or one of its workers."""
        thread = threading.current_thread()
        return thread is self._thread or (isinstance(thread, Worker) and thread.loop is self.loop)

    def end(self) -> None:
        """From the loop: cancel all that is left, and let the thread end."""
        with self._lock:
            if not self._ending:
                self._ending = True
                self._over.set_result(None)

    def join(self) -> None:
        """Wait for the thread, once `end` has been called."""
        self._thread.join()

    def _serve(self) -> None:
        async def until_over() -> None:
            await self._over

        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            runner.run(until_over())
