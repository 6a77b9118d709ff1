"""The methods of a flow that add, drop and look up fields."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, Self

import pandas as pd

from geostreamz import steps
from geostreamz.connectors.arcgis.layer import FeatureLayer
from geostreamz.contracts.durations import DurationLike
from geostreamz.events.definition import Definition
from geostreamz.service.methods.base import StepMethods


class FieldMethods(StepMethods):
    """Part of `Flow`."""

    def select(self, fields: str | Sequence[str], *, name: str | None = None) -> Self:
        """Keep only these fields."""
        return self._add(steps.Select, locals())

    def drop(self, fields: str | Sequence[str], *, name: str | None = None) -> Self:
        """Leave these fields out."""
        return self._add(steps.Drop, locals())

    def explode(self, field: str, *, keep_empty: bool = False, name: str | None = None) -> Self:
        """Repeat each event for every item of a list field."""
        return self._add(steps.Explode, locals())

    def enrich(
        self,
        table: str | PathLike[str] | pd.DataFrame | FeatureLayer,
        *,
        key: str,
        table_key: str | None = None,
        fields: str | Sequence[str] | None = None,
        prefix: str = "",
        refresh: DurationLike | None = None,
        name: str | None = None,
    ) -> Self:
        """Look the field `key` up in a file, a DataFrame or a layer, and add that row's columns."""
        return self._add(steps.Enrich, locals())

    def apply(
        self,
        function: Callable[[Any], Any] | str,
        *,
        adds: Mapping[str, Any] | None = None,
        returns: Definition | None = None,
        per: Literal["frame", "record"] = "frame",
        name: str | None = None,
    ) -> Self:
        """Call a function on each DataFrame of events, or each dict. Declare what it `adds` or `returns`."""
        return self._add(steps.Apply, locals())
