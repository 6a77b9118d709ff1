"""The methods of a flow that make and change geometry."""

from typing import Any, Self

from geostreamz import steps
from geostreamz.service.methods.base import StepMethods


class GeometryMethods(StepMethods):
    """Part of `Flow`."""

    def project(self, crs: Any, *, into: str | None = None, name: str | None = None) -> Self:
        """Transform the geometry to another CRS."""
        return self._add(steps.Project, locals())
