"""The answers from which a dashboard elsewhere draws a service."""

import json

from geostreamz.geo.fences.geofences import Geofences
from geostreamz.server import wire
from geostreamz.server.api.requests import Access, Request, Response
from geostreamz.server.state.names import look_up
from geostreamz.server.state.newest_rows import RowsSince
from geostreamz.service.inspect import reports
from geostreamz.service.inspect.mapped import histories_in, is_finite
from geostreamz.steps import Geofence
from geostreamz.steps.base.fences.options import FenceUse


def overview(request: Request) -> Response:
    """Give a service's status, graph, figures, workers and notices, and name its positions, transitions and fences."""
    served, map_cache = request.state.services[request.name], request.state.services.map_cache(request.name)
    description, labels = served.description, {id(fences): name for name, fences in served.fences.items()}
    steps = {name: logical.element for name, logical in description.items()}
    marked = {name: step for name, step in steps.items() if isinstance(step, Geofence)}
    content = {
        "status": served.status,
        "error": served.error or served.service.error,
        "elements": [
            [name, logical.kind, logical.type, list(map(str, logical.links))] for name, logical in description.items()
        ],
        "figures": reports.figures(served.meters),
        "links": served.service.links().to_dict("list"),
        "notices": served.service.notices()[-20:],
        "workers": served.service.workers(),
        "scaling": json.loads(served.service.scaling().tail(20).to_json(orient="records", date_format="iso")),
        "positions": list(map_cache.kept("positions")),
        "transitions": {
            name: [step.prefix, [*step.transitions, *(["dwell"] if step.dwell else [])]]
            for name, step in marked.items()
            if name in map_cache.kept("transitions")
        },
        "fences": [
            [label, map_cache.version_of(label, fences.current()), *FenceUse.of(step)]
            for step in steps.values()
            if isinstance(fences := getattr(step, "fences", None), Geofences) and (label := labels.get(id(fences)))
        ],
        "fenced": {name: labels[id(step.fences)] for name, step in marked.items() if id(step.fences) in labels},
        "is_finite": is_finite(description),
        "histories": list(histories_in(description)),
        "may_work_alerts": request.access in (Access.alerts, Access.manage),
    }
    return Response(json.dumps(content, default=lambda number: number.item()).encode())


def positions(request: Request) -> Response:
    """Give the newest row of each track in a flow that the overview names."""
    return _news(request, "positions")


def transitions(request: Request) -> Response:
    """Give the newest 200 rows of a geofence step."""
    return _news(request, "transitions")


def held(request: Request) -> Response:
    """Give what a step holds open."""
    served, step = request.state.services[request.name], request.path["step"]
    look_up(served.meters, step, "element that has run called")
    return Response(wire.write_news(RowsSince(served.service.held(step), "", anew=True)))


def shapes(request: Request) -> Response:
    """Give a collection's fences exactly, in their own CRS."""
    fences = look_up(request.state.services[request.name].fences, request.path["collection"], "collection of geofences")
    return Response(wire.write_fences(fences.current()))


def _news(request: Request, kind: str) -> Response:
    newest = look_up(
        request.state.services.map_cache(request.name).kept(kind), request.path["flow"], f"flow of {kind} called"
    )
    return Response(wire.write_news(newest.after(request.query.get("after", ""))))
