"""A service in a child process, and both ends of the pipe by which the API reaches it. The child has no port."""

import contextlib
import itertools
import logging
import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any

from geostreamz.connectors.http.request_bodies import RefusalError
from geostreamz.messages import Error, describe

_THREADS = 16
_log = logging.getLogger(__name__)


class ChildService:
    """The parent's end of the pipe to a service. It outlasts each process. Any thread may use it, and none waits."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.status = "starting"
        self.error: str | None = None
        self.counts: dict[str, dict[str, int]] | None = None
        """Each element's closing counts, if the last process came to give them."""
        self.has_run = False
        self._pipe: Connection | None = None
        self._lock = threading.Lock()
        self._numbers = itertools.count()
        self._asked: dict[int, Future[Any]] = {}
        self._sender = ThreadPoolExecutor(1, "geostreamz pipe")

    def listen(self, pipe: Connection) -> threading.Thread:
        """Take the pipe of a new process, and return the thread that reads it, which ends when the process does."""
        self._pipe, self.counts = pipe, None
        thread = threading.Thread(target=self._read, args=[pipe], name="geostreamz pipe", daemon=True)
        thread.start()
        return thread

    def ask(self, pool: str, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        """Have the child call a module's `function` with its state and `arguments`. Each pool has its own threads."""
        answer: Future[Any] = Future()
        answer.set_running_or_notify_cancel()
        with self._lock:
            if self._pipe is None or self.status in ("starting", "restarting"):
                why = f": {self.error}" if self.error else "."
                answer.set_exception(RefusalError(503, f"the service {self.name} is {self._unreachable_as}{why}"))
            else:
                self._asked[number := next(self._numbers)] = answer
                self._sender.submit(self._send, self._pipe, number, (pool, function, arguments))
        return answer

    def stop(self) -> None:
        """Have the child drain and end."""
        if pipe := self._pipe:
            self._sender.submit(self._send, pipe, None, None)

    @property
    def _unreachable_as(self) -> str:
        return self.status if self.status in ("starting", "restarting") else "down"

    def _send(self, pipe: Connection, number: int | None, request: Any) -> None:
        try:
            pipe.send((number, request))
        except Exception as error:  # noqa: BLE001 - whoever asked must not wait for ever
            self._settle(number, None, (503, f"the service {self.name} cannot be reached: {describe(error)}"))

    def _read(self, pipe: Connection) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                match pipe.recv():
                    case ("answer", number, value, refusal):
                        self._settle(number, value, refusal)
                    case ("status", status, error):
                        self.has_run |= status != "failed"
                        self.status, self.error = status, error
                    case ("counts", counts):
                        self.counts = counts
        with self._lock:
            self._pipe, unanswered = None, list(self._asked)
        for number in unanswered:
            self._settle(number, None, (503, f"the process of {self.name} ended before it answered."))

    def _settle(self, number: int | None, value: Any, refusal: tuple[int, str] | None) -> None:
        if number is not None and (answer := self._asked.pop(number, None)):
            answer.set_exception(RefusalError(*refusal)) if refusal else answer.set_result(value)


class ParentPipe:
    """The child's end of that pipe."""

    def __init__(self, pipe: Connection, on_stop: Callable[[], None], on_lost: Callable[[], None]) -> None:
        self.state: object = None
        """What each function that the parent asks for is called with."""
        self._pipe, self._on_stop, self._on_lost = pipe, on_stop, on_lost
        self._lock = threading.Lock()
        threading.Thread(target=self._read, name="geostreamz pipe", daemon=True).start()

    def tell(self, *news: Any) -> None:
        """Send ``status`` with a status and an error, or ``counts`` with the counts."""
        with self._lock, contextlib.suppress(OSError):
            self._pipe.send(news)

    def _read(self) -> None:
        pools: dict[str, ThreadPoolExecutor] = defaultdict(lambda: ThreadPoolExecutor(_THREADS, "geostreamz api"))
        with contextlib.suppress(EOFError, OSError):
            while True:
                number, request = self._pipe.recv()
                if request is None:
                    self._on_stop()
                else:
                    with contextlib.suppress(RuntimeError):  # the process is ending, which the parent will see
                        pools[request[0]].submit(self._answer, number, *request[1:])
        self._on_lost()

    def _answer(self, number: int, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        try:
            self.tell("answer", number, function(self.state, *arguments), None)
        except Error as error:
            self.tell("answer", number, None, (error.status if isinstance(error, RefusalError) else 400, str(error)))
        except Exception as error:  # noqa: BLE001 - one request never costs the service
            _log.exception("The API failed.")
            self.tell("answer", number, None, (500, describe(error)))
