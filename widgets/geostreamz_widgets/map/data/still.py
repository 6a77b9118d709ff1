"""Events that are handed to a map, and do not come from a running flow: a moment of the past, or a comparison."""

from collections.abc import Callable

import pandas as pd

import geostreamz as gs
from geostreamz_widgets.map.data.layer_data import LayerData
from geostreamz_widgets.map.data.positions import PositionStore
from geostreamz_widgets.map.data.transitions import TransitionLog


class StillEvents:
    """A source for one layer, which shows the events that it was given last."""

    status = "finished"

    def __init__(self, name: str, definition: gs.Definition) -> None:
        self.name, self.definition = name, definition
        self._store: PositionStore | None = None

    def stats(self) -> pd.DataFrame:
        """Return the counts of no elements."""
        return pd.DataFrame({"clock": []})

    def held(self, step: str) -> gs.Batch:
        """Refuse, since it has no steps."""
        raise gs.Error(f"{self.name} has no step {step!r}.")

    def layer_data(self, new_positions: Callable[[], PositionStore], transitions: TransitionLog) -> LayerData:
        """Return the data for its layer."""
        data = LayerData(self, new_positions, transitions)
        self._store = data.positions[self.name] = new_positions()
        self._store.is_finite, self._store.origin = True, self.name
        return data

    def show(self, events: gs.Batch) -> None:
        """Put these on its layer, in place of what is there."""
        assert self._store is not None
        self._store.replace(events)
