"""What the server notes of a running service, so that a map that connects later has something to show."""

import secrets
import threading
from functools import partial

from geostreamz.contracts.description import Description, reaching_outputs
from geostreamz.geo.fences.fence_set import FenceSet
from geostreamz.server.state.newest_rows import NewestRows
from geostreamz.service.inspect.mapped import is_finite, mapped_flows, new_conditions, still_passing
from geostreamz.service.service import Service
from geostreamz.service.watch import Watch
from geostreamz.steps import Geofence

_UNTRACKED_EVENTS, _TRANSITIONS = 10_000, 200


class MapCache:
    """A cache of a service's newest rows. It follows the name through edits, and makes no further step run."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._lock = threading.RLock()
        self._watched: dict[tuple[str, str], tuple[NewestRows, Watch]] = {}
        self._versions: dict[str, tuple[FenceSet, str]] = {}
        self._started = service.started
        self._following = service.follow(self._follow, on_restart=self._clear)
        self._follow(service.started)

    def kept(self, kind: str) -> dict[str, NewestRows]:
        """Return the ``positions`` or the ``transitions``, by flow."""
        return {name: newest for (its, name), (newest, _) in self._watched.copy().items() if its == kind}

    def version_of(self, collection: str, fences: FenceSet) -> str:
        """Return a text that changes whenever a collection's fences do."""
        known = self._versions.get(collection)
        if known is None or known[0] is not fences:
            known = self._versions[collection] = fences, secrets.token_hex(8)
        return known[1]

    def close(self) -> None:
        """Stop watching."""
        with self._lock:
            for watch in (self._following, *(watch for _, watch in self._watched.values())):
                watch.close()
            self._watched = {}

    def _follow(self, description: Description) -> None:
        with self._lock:
            # Until `description` has started, the one before it may yet stay.
            wanted = _wanted(self._service.started) + _wanted(description)
            for kind, name in wanted:
                if (kind, name) not in self._watched:
                    by_track = kind == "positions"
                    newest = NewestRows(_UNTRACKED_EVENTS if by_track else _TRANSITIONS, by_track=by_track)
                    self._watched[kind, name] = newest, self._service.watch(name, newest.add, all_removals=by_track)
            for key in self._watched.keys() - set(wanted):
                self._watched.pop(key)[1].close()
            before, self._started = self._started, self._service.started
            for name, newest in self.kept("positions").items():
                newest.forgets = not is_finite(description)
                if conditions := new_conditions(before, self._started, name):
                    newest.keep(partial(still_passing, conditions=conditions))

    def _clear(self) -> None:
        for newest, _ in self._watched.copy().values():
            newest.clear()


def _wanted(description: Description) -> list[tuple[str, str]]:
    needed = reaching_outputs(description)
    running = {name: logical for name, logical in description.items() if name in needed}
    steps = [name for name, logical in running.items() if isinstance(logical.element, Geofence)]
    return [("positions", name) for name in mapped_flows(running)] + [("transitions", name) for name in steps]
