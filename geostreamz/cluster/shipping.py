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

from geostreamz.cluster import residents
from geostreamz.cluster.crew import Crew
from geostreamz.geo import packing
from geostreamz.geo.fence_set import FenceSet
from geostreamz.geo.geofences import Geofences
from geostreamz.graph.held import HeldFrame
from geostreamz.messages import Error, describe
from geostreamz.runtime.plan import Planned

_KEPT_VERSIONS = 4  # of each label, on each worker


def bare_step(planned: Planned) -> bytes:
    """Return a step without the contents of its fences and tables, which travel as versions."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, Geofences):
                return _no_fences, (value.label,)
            if isinstance(value, HeldFrame):
                return HeldFrame, (pd.DataFrame(),)
            return super().reducer_override(value)

    file = io.BytesIO()
    try:
        Pickler(file).dump(replace(planned, operator=None, resources={}, versions={}))
    except Exception as error:  # noqa: BLE001 - a user's function may hold anything
        raise Error(
            f"it cannot be sent to a worker ({describe(error)}). Have its function open what it needs itself."
        ) from None
    return file.getvalue()


def _no_fences(label: str) -> Geofences:
    return Geofences(label=label)


class Shipper:
    """Sends each version of a resource to each worker once, however many steps use it. Fence edits go as changes."""

    def __init__(self, crew: Crew) -> None:
        self._crew = crew
        self._sent: defaultdict[tuple[str, str], deque[tuple[Any, str]]] = defaultdict(deque)
        self._lock = threading.Lock()

    def token(self, worker: str, label: str, version: Any, given_up: Callable[[], bool]) -> str:
        """Return the name under which a worker has a version, having sent it if need be."""
        with self._lock:
            sent = self._sent[worker, label]
            if token := next((token for value, token in sent if value is version), None):
                return token
            token, (before, base) = f"{self._crew.name}-{uuid.uuid4().hex}", sent[-1] if sent else (None, None)
            if isinstance(version, FenceSet) and isinstance(before, FenceSet):
                data = pickle.dumps(packing.pack(version, before))
            else:
                data, base = pickle.dumps(version), None
            dropped = sent.popleft()[1] if len(sent) >= _KEPT_VERSIONS else None
            self._crew.result(self._crew.submit(worker, residents.keep_version, token, data, base, dropped), given_up)
            sent.append((version, token))
            return token

    def forget(self, worker: str) -> None:
        """Count on a worker to have nothing."""
        with self._lock:
            for key in [key for key in self._sent if key[0] == worker]:
                del self._sent[key]
