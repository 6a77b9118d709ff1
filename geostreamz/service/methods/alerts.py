"""The methods of a flow that watch for silence."""

from geostreamz.service.methods.base import StepMethods


class AlertMethods(StepMethods):
    """Part of `Flow`."""
