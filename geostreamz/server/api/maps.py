"""The answers from which a dashboard elsewhere draws a service."""

import json

from geostreamz.geo.fences.geofences import Geofences
from geostreamz.server import wire
from geostreamz.server.api.requests import Answer, Call
from geostreamz.server.state.names import look_up
from geostreamz.service.inspect import reports
from geostreamz.steps import Geofence


def overview(call: Call) -> Answer:
    """Give a service's status, graph, figures, workers and notices, and name its positions, transitions and fences."""
    served, lookout = call.estate.services[call.name], call.estate.services.lookout(call.name)
    description, labels = served.description, {id(each): name for name, each in served.fences.items()}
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
        "positions": list(lookout.kept("positions")),
        "transitions": {
            name: [step.prefix, [*step.transitions, *(["dwell"] if step.dwell else [])]]
            for name, step in marked.items()
            if name in lookout.kept("transitions")
        },
        "fences": [
            [label, lookout.version_of(label, fences.current()), getattr(step, "select", None)]
            for step in steps.values()
            if isinstance(fences := getattr(step, "fences", None), Geofences) and (label := labels.get(id(fences)))
        ],
    }
    return Answer(json.dumps(content, default=lambda number: number.item()).encode())


def positions(call: Call) -> Answer:
    """Give the newest row of each track in a flow that the overview names."""
    return _news(call, "positions")


def transitions(call: Call) -> Answer:
    """Give the newest 200 rows of a geofence step."""
    return _news(call, "transitions")


def shapes(call: Call) -> Answer:
    """Give a collection's fences exactly, in their own CRS."""
    fences = look_up(call.estate.services[call.name].fences, call.path["collection"], "collection of geofences")
    return Answer(wire.write_fences(fences.current()))


def _news(call: Call, kind: str) -> Answer:
    newest = look_up(call.estate.services.lookout(call.name).kept(kind), call.path["flow"], f"flow of {kind} called")
    return Answer(wire.write_news(newest.after(call.query.get("after", ""))))
