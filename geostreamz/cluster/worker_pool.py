"""The workers that a run uses: who they are, how to ask one something, and how their number changes."""

import asyncio
import contextlib
import logging
import math
import sys
import threading
import time
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any, NamedTuple, Protocol

from geostreamz.cluster.options import Cluster
from geostreamz.cluster.scaling import LoadSample, Scaler
from geostreamz.extras import needed
from geostreamz.messages import Error, about, describe

_log = logging.getLogger(__name__)
_LOOK_SECONDS = 0.2
_SECONDS_FOR_NEW_WORKERS, _SECONDS_FOR_ANY_WORKER = 300, 10
_SECONDS_TO_ASK_AGAIN = 30
SECONDS_TO_CLOSE = 3.0  # a worker or a scheduler that hangs must not keep a run from ending
SECONDS_TO_CONNECT = 10
_THREADS = 8  # so that a step that waits does not keep others from a worker
_PACKAGES = ("geostreamz", "distributed")


class WorkerLostError(Exception):
    """An error which says that a worker is gone, or no longer has what it was given."""


class ClusterGoneError(Error):
    """An error which says that the whole cluster is gone, which ends the run."""


class RunEndedError(Exception):
    """An error which says that the run has ended."""


class Change(NamedTuple):
    """A change in the number of workers."""

    time: datetime
    before: int
    after: int
    reason: str


class PoolUser(Protocol):
    """A step or an input that keeps state on workers, or gives them work."""

    @property
    def workers(self) -> Sequence[str]:
        """Those that must not be released yet."""

    @property
    def backlog(self) -> float:
        """The seconds of one worker's time that wait, and that several could share."""


class WorkerCall(NamedTuple):
    """A task that was submitted."""

    future: Any
    worker: str


class IdleResult(NamedTuple):
    """The result of a task that has waited for something to do."""

    value: Any
    seconds: float
    """How long it waited, which is not counted as busy."""


class WorkerPool:
    """The workers of one run. Making it connects, and raises unless there are workers that fit.

    Any thread may use it. Its own thread watches the cluster, and owns the lists of workers.
    """

    def __init__(self, options: Cluster, notify: Callable[[str], None]) -> None:
        self.options, self.name = options, uuid.uuid4().hex
        self.workers: tuple[str, ...] = ()
        """The workers to use now, oldest first."""
        self.changes: deque[Change] = deque(maxlen=1_000)
        self.users: set[PoolUser] = set()
        least, most = options.workers or (0, 0)
        self._wanted = min(max(options.start_with or least, least), most)
        self._scaler = Scaler(options) if options.scales else None
        self.notify = notify
        self.alive: set[str] = set()
        """All the cluster's workers."""
        self._unawaited: deque[WorkerCall] = deque(maxlen=1_000)  # Dask cancels a task once nothing refers to it
        self._fitting: list[str] = []
        self._loading: dict[str, WorkerCall] = {}
        self._checked: set[str] = set()
        self.busy_seconds, self._asked_at = 0.0, -math.inf
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._exits = contextlib.ExitStack()
        try:
            self.client, self._cluster = _connect(options, self._wanted, self._exits)
            self._gather_first_workers()
        except BaseException:
            self._exits.close()
            raise
        self._thread = threading.Thread(target=self._watch, name="geostreamz cluster", daemon=True)
        self._thread.start()

    @property
    def is_private(self) -> bool:
        """Whether what is sent to the workers is encrypted."""
        return all(address.startswith("tls://") for address in (self.client.scheduler.address, *self.alive))

    @property
    def is_gone(self) -> bool:
        """Whether the scheduler is lost for good."""
        return bool(self.client.status == "closed")

    def wait_for_workers(self, given_up: Callable[[], bool]) -> tuple[str, ...]:
        """Return `workers`, once there are any."""
        while not (workers := self.workers):
            if self._closed.wait(_LOOK_SECONDS) or given_up():
                raise RunEndedError
            if self.is_gone:
                raise self._without_scheduler(None)
        return workers

    def submit(self, worker: str, function: Callable[..., Any], *arguments: Any) -> WorkerCall:
        """Have a worker call a function."""
        if self._closed.is_set():  # a user's client would take it, and nothing would remove what it left
            raise RunEndedError
        try:
            # The arguments are wrapped, or Dask would look into each for futures.
            future = self.client.submit(_timed, _OpaqueCall(function, arguments), pure=False, workers=[worker])
        except Exception as error:  # noqa: BLE001 - Dask raises several kinds once its scheduler is gone
            raise self._without_scheduler(error) from None
        return WorkerCall(future, worker)

    def fire_and_forget(self, worker: str, function: Callable[..., Any], *arguments: Any) -> None:
        """Do as `submit`, for a task whose result nobody waits for."""
        if worker in self.alive:
            self._unawaited.append(self.submit(worker, function, *arguments))

    def result(self, call: WorkerCall, given_up: Callable[[], bool] = bool) -> tuple[Any, float]:
        """Wait for what the function returns or raises, and return that with the seconds that it took."""
        fetching = self._fetch(call)
        try:
            while wait([fetching], _LOOK_SECONDS / 2).not_done:
                self._check(call, given_up)
            return self._outcome(call, fetching)
        finally:
            fetching.cancel()

    async def awaited(self, call: WorkerCall) -> tuple[Any, float]:
        """Do as `result`, on an event loop."""
        fetching = asyncio.wrap_future(self._fetch(call))
        try:
            while (await asyncio.wait([fetching], timeout=_LOOK_SECONDS / 2))[1]:
                self._check(call, bool)
            return self._outcome(call, fetching)
        finally:
            fetching.cancel()

    def close(self, clear: Callable[[str], Any]) -> None:
        """Have each worker call `clear` with the pool's name. Then let go of the cluster, or shut down our own."""
        deadline, calls = time.monotonic() + SECONDS_TO_CLOSE, []
        with contextlib.suppress(RunEndedError, ClusterGoneError):
            calls = [self.submit(worker, clear, self.name) for worker in self.alive]
        self._unawaited += calls
        while time.monotonic() < deadline and any(
            not call.future.done() for call in calls if call.worker in self.alive
        ):
            time.sleep(_LOOK_SECONDS / 20)
        self._closed.set()
        self._thread.join(SECONDS_TO_CLOSE)
        with contextlib.suppress(Exception):  # it may be gone already
            self._exits.close()

    def _fetch(self, call: WorkerCall) -> "Future[Any]":
        async def fetch() -> Any:
            # Cancelled, Dask's gather leaves tasks behind whose errors are printed. Releasing the future ends it.
            gathering = asyncio.ensure_future(self.client.gather(call.future, asynchronous=True))
            gathering.add_done_callback(lambda done: done.cancelled() or done.exception())
            try:
                return await asyncio.shield(gathering)
            finally:
                call.future.release()

        if self.is_gone:  # its loop may have stopped
            raise self._without_scheduler(None)
        return asyncio.run_coroutine_threadsafe(fetch(), self.client.loop.asyncio_loop)

    def _check(self, call: WorkerCall, given_up: Callable[[], bool]) -> None:
        """Dask would wait for ever for a task that is pinned to a worker that has died."""
        if self._closed.is_set() or given_up():
            raise RunEndedError
        if self.is_gone:
            raise self._without_scheduler(None)
        if call.worker not in self.alive:
            raise WorkerLostError(call.worker)

    def _outcome(self, call: WorkerCall, fetching: "Future[Any] | asyncio.Future[Any]") -> tuple[Any, float]:
        if error := fetching.cancelled() or fetching.exception():
            raise WorkerLostError(call.worker) if self.client.status == "running" else self._without_scheduler(error)
        value, seconds = fetching.result()
        with self._lock:
            self.busy_seconds += seconds
        if isinstance(value, Exception):
            raise value
        return value, seconds

    def _without_scheduler(self, error: object) -> Exception:
        _log.debug("the scheduler is gone: %r", error)
        return RunEndedError() if self._closed.is_set() else ClusterGoneError("the cluster's scheduler is gone.")

    def _gather_first_workers(self) -> None:
        deadline = time.monotonic() + (_SECONDS_FOR_NEW_WORKERS if self._cluster else _SECONDS_FOR_ANY_WORKER)
        while True:
            self._refresh(strict=True)
            self._resize()
            if self.workers and (len(self.workers) == self._wanted or not (self._cluster or self._loading)):
                break
            if time.monotonic() > deadline and not self._loading:
                if self.workers:
                    break
                raise Error("the cluster has no workers. Start some, and then the service.")
            time.sleep(_LOOK_SECONDS / 4)
        self.changes.append(Change(datetime.now(UTC), 0, len(self.workers), "the run began."))

    def _watch(self) -> None:
        while not self._closed.wait(_LOOK_SECONDS):
            try:
                self._refresh(strict=False)
                self._decide()
                self._resize()
            except Exception:  # noqa: BLE001 - whoever submits next learns of a scheduler that is gone
                _log.debug("the cluster could not be looked at", exc_info=True)

    def _refresh(self, *, strict: bool) -> None:
        alive = list(self.client.nthreads())
        if not self._checked.issuperset(alive) or not self._checked:
            self._admit(alive, strict)
        lost = [worker for worker in self.workers if worker not in alive]
        loaded = [name for name, call in self._loading.items() if call.future.done()]
        self._loading = {name: call for name, call in self._loading.items() if name in alive and name not in loaded}
        self._fitting = [worker for worker in (*self._fitting, *loaded) if worker in alive]
        self.alive, before = set(alive), len(self.workers)
        self.workers = tuple(self._fitting[: self._wanted or None])
        if lost:
            self._note(before, len(self.workers), f"the worker {lost[0]} was lost.")

    def _admit(self, alive: Sequence[str], strict: bool) -> None:
        for name, mismatch in _version_mismatches(self.client).items():
            if mismatch and strict:
                raise Error(f"cluster: {f'the worker {name}' if name in alive else name} {mismatch}")
            if name in alive and name not in self._checked:
                self._checked.add(name)
                if mismatch:
                    self.notify(f"cluster: the worker {name} is not used. It {mismatch}")
                else:
                    # Its first task imports geostreamz, which would hold up a whole round.
                    self._loading[name] = self.submit(name, int)

    def _decide(self) -> None:
        if self._scaler:
            load = LoadSample(time.monotonic(), self.busy_seconds, sum(user.backlog for user in self.users.copy()))
            if decision := self._scaler.judge(load, self._wanted, len(self.workers)):
                self._note(self._wanted, *decision)
                self._wanted, self._asked_at = decision[0], -math.inf
                self.workers = tuple(self._fitting[: self._wanted])

    def _note(self, before: int, after: int, reason: str) -> None:
        self.changes.append(Change(datetime.now(UTC), before, after, reason))
        self.notify(f"cluster: from {before} to {after} workers, because {reason}")

    def _resize(self) -> None:
        """Ask for workers, again if they do not come. Release one only once no state is on it."""
        if self._cluster is None:
            return
        in_use = {*self.workers, *(worker for user in self.users.copy() for worker in user.workers)}
        if spare := [worker for worker in self._fitting if worker not in in_use]:
            known = self.client.scheduler_info(n_workers=-1)["workers"]
            self._fitting = [worker for worker in self._fitting if worker not in spare]
            self.client.retire_workers(spare, close_workers=True, remove=True)
            self._cluster.sync(self._cluster.scale_down, [known[name]["name"] for name in spare if name in known])
        elif len(self._fitting) < self._wanted and time.monotonic() - self._asked_at > _SECONDS_TO_ASK_AGAIN:
            self._asked_at = time.monotonic()
            self._cluster.scale(self._wanted)


class _OpaqueCall:
    """A function and its arguments, wrapped so that Dask does not search them for futures."""

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.function, self.arguments = function, arguments


def _timed(call: _OpaqueCall) -> tuple[Any, float]:
    began = time.perf_counter()
    try:
        value = call.function(*call.arguments)
    except Exception as error:  # noqa: BLE001 - raised again by `WorkerPool.result`, and so not logged here
        value = error
    value, idle = value if isinstance(value, IdleResult) else (value, 0.0)
    return value, time.perf_counter() - began - idle


def _connect(options: Cluster, count: int, exits: contextlib.ExitStack) -> tuple[Any, Any]:
    """Return a client, and the cluster if it can be scaled. `exits` closes what is not the user's."""
    with about("cluster"):
        distributed = needed("distributed", "dask")
    # Its advice, to load the data with Dask, is not for a stream.
    warnings.filterwarnings("ignore", "Sending large graph", UserWarning)
    if isinstance(options.dask, distributed.Client):
        return options.dask, None
    cluster = options.dask
    if cluster is None and not options.scheduler:
        cluster = exits.enter_context(_local(distributed, count))
    try:
        client = distributed.Client(cluster or options.scheduler, set_as_default=False, timeout=SECONDS_TO_CONNECT)
    except (OSError, ValueError) as error:
        raise Error(
            f"the scheduler {options.scheduler or cluster} cannot be reached ({describe(error)}). Is it running there?"
        ) from None
    exits.callback(client.close)
    return client, cluster if options.workers and hasattr(cluster, "scale") else None


def _local(distributed: Any, count: int) -> Any:
    return distributed.LocalCluster(
        n_workers=count,
        threads_per_worker=_THREADS,
        processes=True,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        # Dask would pause or kill a worker at its share of memory, though a step's state cannot be spilled.
        memory_limit=None,
        # Or any user of this machine could have the workers run code.
        security=distributed.Security.temporary(),
        protocol="tls",
        silence_logs=logging.CRITICAL,
    )


def _version_mismatches(client: Any) -> dict[str, str | None]:
    """Return each worker and the scheduler, with how it differs from this process, if it does."""
    found = client.get_versions(packages=list(_PACKAGES))
    return {
        name: _version_mismatch(versions)
        for name, versions in {"the scheduler": found["scheduler"], **found["workers"]}.items()
    }


def _version_mismatch(found: Mapping[str, Any]) -> str | None:
    ours = {"Python": "{}.{}".format(*sys.version_info), **{name: version(name) for name in _PACKAGES}}
    theirs = {"Python": ".".join(found["host"]["python"].split(".")[:2]), **found["packages"]}
    for name, wanted in ours.items():
        if theirs.get(name) != wanted:
            has = f"{name} {theirs[name]}" if theirs.get(name) else f"no {name}"
            return f"has {has}, and this process has {name} {wanted}. Install the same everywhere."
    return None
