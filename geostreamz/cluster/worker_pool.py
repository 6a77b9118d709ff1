"""The workers that a run uses: who they are, how to ask one something, and how their number changes."""

import asyncio
import contextlib
import logging
import math
import sys
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from datetime import UTC, datetime
from functools import cache, partial
from importlib.metadata import version
from itertools import count, cycle
from typing import Any, NamedTuple, Protocol
from urllib.parse import urlsplit

from geostreamz.cluster.calls import OPERATION, call
from geostreamz.cluster.options import Cluster
from geostreamz.cluster.scaling import LoadSample, Scaler
from geostreamz.cluster.worker.handler import prepare
from geostreamz.connectors.net.listeners import is_loopback
from geostreamz.extras import needed
from geostreamz.messages import Error, about, describe

_log = logging.getLogger(__name__)
_LOOK_SECONDS, _LOOKS_APART = 0.2, 5  # while nothing is awaited, the scheduler is asked at every fifth look
_SECONDS_FOR_NEW_WORKERS, _SECONDS_FOR_ANY_WORKER = 300, 10
_SECONDS_TO_GROW, _SECONDS_TO_ASK_AGAIN = 3, 30
SECONDS_TO_CLOSE = 3.0  # a worker or a scheduler that hangs must not keep a run from ending
SECONDS_TO_CONNECT = 10
_SECONDS_TO_ANSWER = 5
_PACKAGES = ("geostreamz", "distributed")


class ClusterGoneError(Error):
    """An error which says that the whole cluster is gone, which ends the run."""


class Change(NamedTuple):
    """A change in the number of workers."""

    time: datetime
    before: int
    after: int
    reason: str


class PoolUser(Protocol):
    """A pipeline that keeps state on workers, and gives them work."""

    @property
    def workers(self) -> Sequence[str]:
        """Those that must not be released yet."""

    @property
    def backlog(self) -> float:
        """The seconds of one worker's time that wait, and that several could share."""

    @property
    def in_flight(self) -> float:
        """The same of the rows that have been sent to the workers, and are not yet worked."""

    @property
    def is_warming_up(self) -> bool:
        """Whether its workers are at their first rows, which say nothing of the load."""


class WorkerPool:
    """The workers of one run. Making it connects, and raises unless there are workers that fit.

    Any thread may use it. Its own thread watches the cluster, and owns the lists of workers.
    """

    def __init__(self, options: Cluster, notify: Callable[[str], None]) -> None:
        self.options = options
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
        self._fitting: list[str] = []
        self._loading: dict[str, Any] = {}
        self._routes: dict[str, Callable[..., Awaitable[Any]]] = {}
        self._doubted: set[str] = set()
        self._checked: set[str] = set()
        self.busy_seconds = 0.0
        """The time that all workers have worked. The run's loop adds to it."""
        self._asked_at = -math.inf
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

    @property
    def is_here(self) -> bool:
        """Whether all the workers are on this machine, so that ``localhost`` means the same to them."""
        return all(is_loopback(urlsplit(address).hostname or "") for address in self.alive)

    @property
    def is_growing(self) -> bool:
        """Whether more workers are about to come, and so are worth waiting for before partitions move."""
        return len(self.workers) < self._wanted and time.monotonic() - self._asked_at < _SECONDS_TO_GROW

    def usable(self) -> tuple[str, ...]:
        """Return `workers`, but for those in doubt. Raise if there will never be any."""
        if self.is_gone:
            raise ClusterGoneError("the cluster's scheduler is gone.")
        return () if self._doubted else self.workers

    def doubt(self, worker: str) -> None:
        """Use a worker no more until it has answered again."""
        self._doubted.add(worker)

    def call(self, worker: str, pipeline: str, method: str, *arguments: Any) -> "Future[Any]":
        """Call a method of a pipeline on a worker."""
        if self.is_gone:  # its loop may have stopped
            raise ClusterGoneError("the cluster's scheduler is gone.")
        work = call(partial(self._send, worker), worker, pipeline, method, *arguments)
        return asyncio.run_coroutine_threadsafe(work, self.client.loop.asyncio_loop)

    def map_on(self, workers: Sequence[str], function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        """Return a function's result for each item, from some workers. If they cannot, this process calls it."""
        items, results = list(items), list[Any]()
        with contextlib.suppress(Exception):  # an error of the function's own comes again here
            futures = [
                self.client.submit(function, item, pure=False, workers=[worker])
                for item, worker in zip(items, cycle(workers))
            ]
            while len(results) < len(items) and set(workers).issubset(self.usable()) and not self._closed.is_set():
                with contextlib.suppress(TimeoutError):
                    results.append(futures[len(results)].result(_LOOK_SECONDS * _LOOKS_APART))
        return [*results, *map(function, items[len(results) :])]

    def close(self) -> None:
        """Let go of the cluster, or shut down our own."""
        self._closed.set()
        self._thread.join(SECONDS_TO_CLOSE)
        with contextlib.suppress(Exception):  # it may be gone already
            self._exits.close()

    async def _send(self, worker: str, request: Any) -> Any:
        """Go straight to a worker or, as from outside a Kubernetes cluster, by way of the scheduler."""
        if worker not in self._routes:
            route = partial(self._send_by_scheduler, worker)
            with contextlib.suppress(OSError):
                if self.client.direct_to_workers is not False:
                    await asyncio.wait_for(self.client.rpc(worker).ping(), _SECONDS_TO_ANSWER)
                    route = getattr(self.client.rpc(worker), OPERATION)
            self._routes[worker] = route
        return await self._routes[worker](request=request)

    async def _send_by_scheduler(self, worker: str, request: Any) -> Any:
        return await self.client.scheduler.proxy(msg={"op": OPERATION, "request": request}, worker=worker)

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
        for turn in count():
            if self._closed.wait(_LOOK_SECONDS):
                return
            try:
                if self._doubted or self._loading or len(self.workers) < (self._wanted or 1) or not turn % _LOOKS_APART:
                    self._refresh(strict=False)
                self._decide()
                self._resize()
            except Exception:  # noqa: BLE001 - whoever submits next learns of a scheduler that is gone
                _log.debug("the cluster could not be looked at", exc_info=True)

    def _refresh(self, *, strict: bool) -> None:
        alive = list(self.client.nthreads())
        if not self._checked.issuperset(alive) or not self._checked:
            self._admit(alive, strict)
        doubted = self._doubted.copy()
        for worker in doubted.intersection(alive):
            self._routes.pop(worker, None)
            self._loading[worker] = self._prepare(worker)
        loaded = [name for name, future in self._loading.items() if future.done()]
        self._loading = {name: own for name, own in self._loading.items() if name in alive and name not in loaded}
        lost = [worker for worker in self.workers if worker not in alive or worker in doubted]
        self._fitting = [worker for worker in (*self._fitting, *loaded) if worker in alive and worker not in doubted]
        self.alive, before = set(alive), len(self.workers)
        self.workers = tuple(self._fitting[: self._wanted or None])
        self._doubted.difference_update(doubted)
        if lost:
            self._note(before, len(self.workers), f"the worker {lost[0]} was lost.")
        elif self.changes and len(self.workers) > (noted := self.changes[-1].after):
            self._note(noted, len(self.workers), f"the worker {self.workers[-1]} has joined.")

    def _prepare(self, worker: str) -> Any:
        return self.client.submit(prepare, pure=False, workers=[worker])

    def _admit(self, alive: Sequence[str], strict: bool) -> None:
        for name, mismatch in _version_mismatches(self.client).items():
            if mismatch and strict:
                raise Error(f"cluster: {f'the worker {name}' if name in alive else name} {mismatch}")
            if name in alive and name not in self._checked:
                self._checked.add(name)
                if mismatch:
                    self.notify(f"cluster: the worker {name} is not used. It {mismatch}")
                else:
                    self._loading[name] = self._prepare(name)

    def _decide(self) -> None:
        users = self.users.copy()
        is_moving = any(set(user.workers) != set(self.workers) or user.is_warming_up for user in users)
        if self._scaler and not (is_moving or self.is_growing):
            backlog, in_flight = sum(user.backlog for user in users), sum(user.in_flight for user in users)
            load = LoadSample(time.monotonic(), self.busy_seconds, backlog, in_flight)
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


def _connect(options: Cluster, workers: int, exits: contextlib.ExitStack) -> tuple[Any, Any]:
    """Return a client, and the cluster if it can be scaled. `exits` closes what is not the user's."""
    with about("cluster"):
        distributed = needed("distributed", "dask")
    if isinstance(options.dask, distributed.Client):
        return options.dask, None
    cluster = options.dask
    if cluster is None and not options.scheduler:
        from geostreamz.cluster.local_cluster import local_cluster

        try:
            cluster = exits.enter_context(local_cluster(workers))
        except RuntimeError as error:
            raise Error(
                f"cluster: the workers did not start ({describe(error.__cause__ or error)}). "
                'A script must start them under if __name__ == "__main__": because each of them imports it.'
            ) from None
    if options.scheduler:
        try:
            distributed.comm.get_address_host_port(options.scheduler)
        except ValueError:
            raise Error(f"cluster: {options.scheduler!r} is not an address such as tcp://10.0.0.5:8786.") from None
    try:
        client = distributed.Client(cluster or options.scheduler, set_as_default=False, timeout=SECONDS_TO_CONNECT)
    except (OSError, ValueError) as error:
        raise Error(
            f"the scheduler {options.scheduler or cluster} cannot be reached ({describe(error)}). Is it running there?"
        ) from None
    exits.callback(client.close)
    return client, cluster if options.workers and hasattr(cluster, "scale") else None


def _version_mismatches(client: Any) -> dict[str, str | None]:
    """Return each worker and the scheduler, with how it differs from this process, if it does."""
    found = client.get_versions(packages=list(_PACKAGES))
    return {
        name: _version_mismatch(versions)
        for name, versions in {"the scheduler": found["scheduler"], **found["workers"]}.items()
    }


@cache
def _our_versions() -> dict[str, str]:
    return {"Python": "{}.{}".format(*sys.version_info), **{name: version(name) for name in _PACKAGES}}


def _version_mismatch(found: Mapping[str, Any]) -> str | None:
    theirs = {"Python": ".".join(found["host"]["python"].split(".")[:2]), **found["packages"]}
    for name, wanted in _our_versions().items():
        if theirs.get(name) != wanted:
            has = f"{name} {theirs[name]}" if theirs.get(name) else f"no {name}"
            return f"has {has}, and this process has {name} {wanted}. Install the same everywhere."
    return None
