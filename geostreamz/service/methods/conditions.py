"""The methods of a flow that evaluate expressions."""

from collections.abc import Mapping
from typing import Self

from geostreamz import steps
from geostreamz.events.definition import Definition
from geostreamz.service.methods.base import StepMethods


class ConditionMethods(StepMethods):
    """Part of `Flow`."""

    def filter(self, where: str, *, name: str | None = None) -> Self:
        """Keep the events for which the condition `where` is true."""
        return self._add(steps.Filter, locals())

    def choice(self, when: Mapping[str, str], *, name: str | None = None) -> Self:
        """Send each event to the first branch whose condition is true: ``flow["branch"]``, or ``flow["otherwise"]``."""
        return self._add(steps.Choice, locals())

    def calculate(self, fields: Mapping[str, str | float], *, name: str | None = None) -> Self:
        """Set fields to the values of expressions, as in ``{"kmh": "SOG * 1.852"}``."""
        return self._add(steps.Calculate, locals())

    def map_fields(
        self,
        fields: Mapping[str, str | float] | None = None,
        *,
        to: Definition | None = None,
        name: str | None = None,
    ) -> Self:
        """Rename, convert and calculate fields into the definition `to`, as in ``{"id": "MMSI"}``."""
        return self._add(steps.MapFields, locals())
