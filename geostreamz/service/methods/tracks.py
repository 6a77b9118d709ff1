"""The methods of a flow that follow and thin tracks."""

from geostreamz.service.methods.base import StepMethods


class TrackMethods(StepMethods):
    """Part of `Flow`."""
