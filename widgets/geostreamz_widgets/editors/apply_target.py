"""Where in a service an editor's Apply puts its value."""

import geostreamz as gs
from geostreamz.extension import AnyFlow, AnyService


class ApplyTarget:
    """The element that a flow comes from, in the newest service of its name."""

    def __init__(self, flow: AnyFlow) -> None:
        self.flow = flow
        self.logical = list(flow.description.values())[-1]
        # Generated names that clash are numbered in the service, and not in the flow.
        same = [name for name, logical in flow.service.description.items() if logical.element is self.logical.element]
        self.name = same[0] if same and self.logical.name not in same else self.logical.name

    def service(self) -> AnyService:
        """Return the service, with the element in it even if no output reads it yet."""
        service = self.flow.service.newest
        if self.name not in service.description and isinstance(service, gs.Service):
            service.description = {**self.flow.description, **service.description}
        return service
