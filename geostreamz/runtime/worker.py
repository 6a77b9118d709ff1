"""A thread that does blocking work for the loop."""

import asyncio
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

_Result = TypeVar("_Result")


class Worker(threading.Thread):
    """Runs calls one after another.

    It is not a `ThreadPoolExecutor`, which would keep Python from exiting while a user's function
    hangs, and refuses the work of closing files once Python has begun to exit.
    """

    def __init__(self, name: str) -> None:
        super().__init__(target=self._serve, name=f"geostreamz worker: {name}", daemon=True)
        self.loop = asyncio.get_running_loop()
        self._calls: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = queue.SimpleQueue()
        self.start()

    def do(self, call: Callable[[], _Result]) -> "asyncio.Future[_Result]":
        """Have `call` made in the thread."""
        future: Future[_Result] = Future()
        self._calls.put((future, call))
        return asyncio.wrap_future(future)

    def close(self) -> None:
        """Let the thread end once its calls are done."""
        self._calls.put(None)

    def _serve(self) -> None:
        while job := self._calls.get():
            future, call = job
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(call())
                except BaseException as error:  # noqa: BLE001 - raised again where it is awaited
                    # asyncio lets SystemExit end the whole loop.
                    future.set_exception(error if isinstance(error, Exception) else RuntimeError(repr(error)))
