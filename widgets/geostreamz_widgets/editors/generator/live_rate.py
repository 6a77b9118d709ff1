"""The rate of a generator input while its service runs."""

from typing import Any

import pandas as pd

import geostreamz as gs
from geostreamz_widgets.editors.apply_target import ApplyTarget


class LiveRate:
    """The rate of a running generator. A change lasts until the next start, which brings back its own rate."""

    def __init__(self, apply_target: ApplyTarget) -> None:
        self._apply_target = apply_target
        self._move: str | None = None

    def change(self, rate: float | None, move: str | None) -> None:
        """Have the input make so many events a second, or with None all it can. `shown` then echoes `move`."""
        service = self._apply_target.flow.service.newest
        assert isinstance(service, gs.Service)
        service.set_rate(self._apply_target.name, rate)
        self._move = move

    def shown(self) -> dict[str, Any]:
        """Return whether the input runs, and if so the rate that is asked of it and the one that is measured."""
        service, name = self._apply_target.flow.service.newest, self._apply_target.name
        logical = service.started.get(name) if service.status in ("running", "paused", "failing") else None
        if logical is None or not isinstance(generator := logical.element, gs.inputs.Generator):
            return {"running": False}
        move = self._move  # first, so that a move is never echoed with the rate from before it
        row = service.stats().reindex([name]).iloc[0]  # an input that nothing reads has no figures
        asked = None if pd.isna(row["asked_rate"]) else float(row["asked_rate"])
        return {
            "running": True,
            "paused": _with_pause(generator, asked),
            "move": move,
            "asked": asked,
            "otherPace": bool(pd.notna(row["speed"]) and pd.isna(row["asked_rate"])),
            "blocksize": generator.blocksize,
            "measured": 0.0 if pd.isna(row["rate"]) else round(float(row["rate"]), 1),
        }


def _with_pause(generator: gs.inputs.Generator, asked: float | None) -> dict[str, Any] | None:
    """Return the rate that a pause leaves of the one that is asked, and that pause."""
    if not (generator.pause and asked) or (
        not generator.rate and asked == generator.blocksize / generator.pacing.period
    ):
        return None
    rate = generator.blocksize / generator.copy(rate=asked).pacing.period
    return {"rate": rate, "pause": gs.catalog.to_form(generator)["pause"]}
