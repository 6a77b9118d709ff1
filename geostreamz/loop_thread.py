"""An event loop in a thread of its own, and the threads that do its blocking work."""

import asyncio
import queue
import threading
import weakref
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import CancelledError, Future
from contextlib import AsyncExitStack
from typing import Any, TypeVar

_Result = TypeVar("_Result")
_SECONDS_TO_CLOSE = 5.0


class EndedError(CancelledError):
    """The error for work that a loop gave up, because it was closed."""


def wait_until(is_done: Callable[[float], object]) -> None:
    """Repeat a wait that has a timeout until it says yes. Once Polars is imported, Ctrl-C ends no wait without one."""
    while not is_done(3600):
        pass


def result_of(future: Future[_Result]) -> _Result:
    """Wait for a result, in a way that Ctrl-C can end."""
    done = threading.Event()
    future.add_done_callback(lambda _: done.set())
    wait_until(done.wait)
    return future.result()


def ignore_outcome(future: "asyncio.Future[Any]") -> None:
    """Keep asyncio from logging a future's error if nobody awaits it."""
    future.add_done_callback(lambda done: done.cancelled() or done.exception())


class LoopThread:
    """An event loop for callers that are not async. It ends when it is closed, or no longer referred to."""

    def __init__(self, name: str, *, needs_add_reader: bool = False, closes_at_exit: bool = True) -> None:
        """Windows' default loop has no ``add_reader``. The loop that has it takes only 512 sockets there."""
        self.loop = asyncio.SelectorEventLoop() if needs_add_reader else asyncio.new_event_loop()
        self.exits = AsyncExitStack()
        """What to close on the loop when it ends."""
        self._lock = threading.RLock()  # so that no work is handed to a loop that has stopped
        self._thread = threading.Thread(target=_serve, args=(self.loop, self.exits), name=name, daemon=True)
        self._thread.start()
        self._stop = weakref.finalize(self, _stop, self.loop, self._thread, self._lock)
        self._stop.atexit = closes_at_exit

    def start(self, work: Coroutine[Any, Any, _Result]) -> Future[_Result]:
        """Begin some work, and return at once."""
        with self._lock:
            if not self._stop.alive:
                work.close()
                raise EndedError
            return asyncio.run_coroutine_threadsafe(work, self.loop)

    def run(self, work: Callable[[], Awaitable[_Result]]) -> _Result:
        """Do some work, and wait for it. An interrupt cancels it."""

        async def awaited() -> _Result:
            return await work()

        future = self.start(awaited())
        try:
            return result_of(future)
        except CancelledError:
            raise EndedError from None
        finally:
            future.cancel()

    def is_inside(self) -> bool:
        """Tell whether the calling thread is the loop's, or one of its workers."""
        thread = threading.current_thread()
        return thread is self._thread or (isinstance(thread, Worker) and thread.loop is self.loop)

    def close(self) -> None:
        """Cancel all work, and close what is in `exits`. Other threads wait for that, if not for long."""
        if not self._stop() and self._thread is not threading.current_thread():
            self._thread.join(_SECONDS_TO_CLOSE)


def _stop(loop: asyncio.AbstractEventLoop, thread: threading.Thread, lock: "threading.RLock") -> bool:
    with lock:
        loop.call_soon_threadsafe(loop.stop)
    if thread is not threading.current_thread():
        thread.join(_SECONDS_TO_CLOSE)
    return True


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


class Worker(threading.Thread):
    """A thread that makes blocking calls for a loop, one after another.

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
