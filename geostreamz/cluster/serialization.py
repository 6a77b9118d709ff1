"""Steps and their resources as bytes, between processes that run the same geostreamz."""

import io
import pickle
import threading
import uuid
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pandas as pd

from geostreamz.cluster import worker_state
from geostreamz.cluster.worker_pool import WorkerPool
from geostreamz.contracts.python_objects import FrameOption
from geostreamz.geo.fences import packing
from geostreamz.geo.fences.fence_set import FenceSet
from geostreamz.geo.fences.geofences import Geofences
from geostreamz.messages import Error, describe
from geostreamz.runtime.plan import PhysicalNode

_KEPT_VERSIONS = 4  # for each user, on each worker

User = tuple[str, str]
"""A step, and its name for a resource."""


def bare_step(node: PhysicalNode) -> bytes:
    """Return a step without the contents of its fences and tables, which travel as versions."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        """A pickler that leaves out the contents of fences and tables."""

        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, Geofences):
                return _no_fences, (value.label,)
            if isinstance(value, FrameOption):
                return FrameOption, (pd.DataFrame(),)
            return super().reducer_override(value)

    file = io.BytesIO()
    try:
        Pickler(file).dump(replace(node, operator=None, resources={}, versions={}))
    except Exception as error:  # noqa: BLE001 - a user's function may hold anything
        raise Error(
            f"it cannot be sent to a worker ({describe(error)}). Have its function open what it needs itself."
        ) from None
    return file.getvalue()


def _no_fences(label: str) -> Geofences:
    return Geofences(label=label)


class VersionSender:
    """The sender of each version of a resource to each worker, once for all steps. Any thread may use it.

    Fence edits go as changes.
    """

    def __init__(self, pool: WorkerPool) -> None:
        self._pool = pool
        self._sent: defaultdict[str, defaultdict[User, deque[tuple[Any, str]]]] = defaultdict(
            lambda: defaultdict(deque)
        )
        self._lock = threading.Lock()

    def token(self, worker: str, user: User, version: Any, given_up: Callable[[], bool]) -> str:
        """Return the name under which a worker has a version, having sent it if need be."""
        with self._lock:
            for gone in self._sent.keys() - self._pool.alive:
                del self._sent[gone]
            users = self._sent[worker]
            own = users[user]
            token = next((token for sent in users.values() for value, token in sent if value is version), None)
            before, base = own[-1] if own else (None, None)
            token = token or self._send(worker, version, before, base, given_up)
            if all(token != known for _, known in own):
                own.append((version, token))
            dropped = own.popleft()[1] if len(own) > _KEPT_VERSIONS else None
            if dropped and all(dropped != known for sent in users.values() for _, known in sent):
                self._pool.fire_and_forget(worker, worker_state.remove, dropped)
            return token

    def forget(self, worker: str) -> None:
        """Assume that a worker has no versions."""
        with self._lock:
            self._sent.pop(worker, None)

    def _send(self, worker: str, version: Any, before: Any, base: str | None, given_up: Callable[[], bool]) -> str:
        if isinstance(version, FenceSet) and isinstance(before, FenceSet):
            data = pickle.dumps(packing.pack(version, before))
        else:
            data, base = pickle.dumps(version), None
        token = f"{self._pool.name}-{uuid.uuid4().hex}"
        self._pool.result(self._pool.submit(worker, worker_state.keep_version, token, data, base), given_up)
        return token
