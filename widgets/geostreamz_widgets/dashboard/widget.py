"""A service at a glance."""

from collections.abc import Sequence
from os import PathLike
from typing import Any, Self

import ipywidgets

import geostreamz as gs
from geostreamz.extension import AnyFlow, AnyService, Pipeline, as_flow, as_service, cells
from geostreamz_widgets.dashboard.controls import Controls, Header
from geostreamz_widgets.dashboard.details import Details
from geostreamz_widgets.dashboard.throughput import Throughput
from geostreamz_widgets.dashboard.transition_list import TransitionList
from geostreamz_widgets.map.data.remote import RemoteCache
from geostreamz_widgets.map.live_map import LiveMap


class Dashboard(ipywidgets.VBox):  # type: ignore[misc]
    """A service's map, throughput, flow graph, latest events and rejects, with controls to run it.

    Parameters
    ----------
    service
        The service, or any stream of a streamz pipeline. The dashboard follows a service's name when its
        cell is run again.
    flow
        The flow or the stream to map, in place of those that `LiveMap` chooses.
    **map_options
        Those of `LiveMap`.

    Examples
    --------
    >>> dashboard = Dashboard(gs.Service.load(gs.sample.SERVICE), color="vessel_class", label="VesselName")
    >>> dashboard.close()
    """

    _parts: Sequence[Any] = ()

    def __init__(self, service: Any, flow: Any = None, **map_options: Any) -> None:
        service, flow = as_service(service), as_flow(flow)
        if not isinstance(service, AnyService | RemoteCache):
            raise gs.Error(f"service should be a gs.Service, such as flow.service, or a stream, not {service!r:.80}.")
        is_own = isinstance(flow, AnyFlow) and (isinstance(service, Pipeline) or flow.service.name == service.name)
        if flow is not None and not is_own:
            raise gs.Error(f"flow should be a flow of the service {service.name}, not {flow!r:.80}.")
        self.map = LiveMap(flow or service, **map_options)
        self.throughput = Throughput(service)
        self.controls = Controls(service) if isinstance(service, gs.Service) else Header(service)
        self.transitions = TransitionList(self.map._transitions)
        self.details = Details(service, self.map)
        side = ipywidgets.Box([self.throughput, self.transitions]).add_class("gsz-side")
        body = ipywidgets.Box([self.map, side]).add_class("gsz-body")
        super().__init__([self.controls, body, self.details])
        self.add_class("gsz-dashboard")
        self._parts = [
            self.controls,
            self.details,
            *side.children,
            self.map,
            side,
            side.layout,
            body,
            body.layout,
            self.layout,
        ]
        cells.adopt(self)

    @classmethod
    def connect(
        cls,
        url: str,
        token: str | None = None,
        *,
        service: str | None = None,
        ca: str | PathLike[str] | None = None,
        **map_options: Any,
    ) -> Self:
        """Watch a service that runs elsewhere, through its management API. Only its alerts can be changed.

        The first four are the options of `gs.RemoteService`. The token stays in the kernel. Leave it out
        to have it read from ``GEOSTREAMZ_API_TOKEN``, since a notebook saves what is typed in its cells.
        """
        remote = gs.RemoteService(url, token, service=service, ca=ca)
        try:
            dashboard = cls(cache := RemoteCache(remote), **map_options)
        except BaseException:
            remote.close()
            raise
        dashboard._parts = [cache, *dashboard._parts]
        cache.start()
        return dashboard

    def close(self) -> None:
        """Stop watching the service, which goes on running, and remove the dashboard from the page."""
        super().close()
        parts, self._parts = self._parts, ()
        cells.release(self, *parts)
