"""The rate of a generator input while its service runs."""

from typing import Any

import geostreamz as gs
from geostreamz_widgets.place import Place


class LiveRate:
    """A change lasts until the next start, which brings back the generator's own rate."""

    def __init__(self, place: Place) -> None:
        self._place = place
        self._changed: dict[str, float | None] = {}
        self._move: str | None = None
        self._watch = place.flow.service.follow(lambda description: self._changed.clear())

    def change(self, rate: float | None, move: str | None) -> None:
        """Have the input make so many events a second, or with None all it can. `shown` then echoes `move`."""
        self._place.flow.service.newest.set_rate(self._place.name, rate)
        self._changed["asked"] = rate
        self._move = move

    def shown(self) -> dict[str, Any]:
        """Return whether the input runs, and if so the rate that is asked of it and the one that is measured."""
        service, name = self._place.flow.service.newest, self._place.name
        placed = service.started.get(name) if service.status in ("running", "paused") else None
        if placed is None or not isinstance(generator := placed.element, gs.inputs.Generator):
            return {"running": False}
        return {
            "running": True,
            "move": self._move,
            "asked": generator.rate,
            "otherPace": not self._changed and bool(generator.speed or (generator.pause and not generator.rate)),
            "blocksize": generator.blocksize,
            "measured": round(float(service.stats()["rate"].fillna(0).get(name, 0)), 1),
        } | self._changed

    def close(self) -> None:
        """Stop following the service."""
        self._watch.close()
