"""The methods of a flow that join and sum up flows, and ask other systems."""

from geostreamz.service.methods.base import StepMethods


class CombiningMethods(StepMethods):
    """Part of `Flow`."""
