"""The scheduler and the workers that a run starts on this machine. It imports Dask, and so is imported late."""

import contextlib
import logging
import multiprocessing
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any

import dask
import distributed
from distributed.spill import SpillBuffer
from distributed.utils import get_mp_context

_BYTES_BEFORE_SPILLING = 512 << 20  # of what Dask holds on a worker, which is the sorted rows of an archive
_LEAST_MILLISECONDS_BETWEEN_CHECKS = 2_000
# There is no dashboard, and the measurements for one take several percent of a core in each process.
_QUIET = {
    "distributed.scheduler.http.routes": [],  # these pages would show logs and call stacks to any user of this machine
    "distributed.worker.http.routes": [],
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.worker.profile.enabled": False,
}
# A copy of a process that has loaded the libraries starts in a tenth of the time. Elsewhere that is not safe.
_FORKED = {"distributed.worker.multiprocessing-method": "forkserver"} if sys.platform == "linux" else {}


class _DaskSettings:
    """The settings of Dask, which are those of the whole process, while any worker of ours is starting."""

    _lock, _users, _exits = threading.Lock(), 0, contextlib.ExitStack()

    @classmethod
    @contextlib.contextmanager
    def in_force(cls) -> Iterator[None]:
        with cls._lock:
            cls._users += 1
            if cls._users == 1:
                cls._exits.enter_context(dask.config.set(_QUIET | _FORKED))
        try:
            yield
        finally:
            with cls._lock:
                cls._users -= 1
                if not cls._users:
                    cls._exits.close()


class _Nanny(distributed.Nanny):
    """The keeper of a worker's process."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        options["env"] = dict(os.environ)  # as it is now, and not as it was at the first start
        with _DaskSettings.in_force():
            super().__init__(*arguments, **options)

    async def instantiate(self) -> Any:
        with _DaskSettings.in_force():
            if _FORKED:
                get_mp_context().set_forkserver_preload(["geostreamz.cluster.worker.preload"])  # type: ignore[no-untyped-call]
            return await super().instantiate()


def local_cluster(count: int) -> Any:
    """Start a scheduler in this process, and so many workers."""
    if getattr(multiprocessing.current_process(), "_inheriting", False):  # a new worker, which imports the script
        sys.exit(1)
    if (log := logging.getLogger("distributed")).level == logging.INFO:  # Dask sets that, whatever the program's is
        log.setLevel(logging.ERROR)  # it also warns of what is routine
    with _DaskSettings.in_force():
        cluster: Any = distributed.LocalCluster(  # type: ignore[no-untyped-call]
            n_workers=count,
            threads_per_worker=1,
            worker_class=_Nanny,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            # Dask would pause or kill a worker at its share of memory, though a step's state cannot be spilled.
            memory_limit=None,
            data=_spill_buffer,
            # Or any user of this machine could have the workers run code.
            security=distributed.Security.temporary(),  # type: ignore[no-untyped-call]
            protocol="tls",
            silence_logs=logging.CRITICAL,
        )
    for check in cluster.scheduler.periodic_callbacks.values():  # some run four times a second, and have no setting
        check.callback_time = max(check.callback_time, _LEAST_MILLISECONDS_BETWEEN_CHECKS)
    return cluster


def _spill_buffer(worker_local_directory: str) -> Any:
    return SpillBuffer(f"{worker_local_directory}/storage", _BYTES_BEFORE_SPILLING)
