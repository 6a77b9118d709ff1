"""Every route of the API, and the OpenAPI description that follows from them."""

import re
from http import HTTPStatus
from importlib.metadata import version
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt, TypeAdapter

from geostreamz.connectors.net.budget import LONGEST_MESSAGE
from geostreamz.server.api import alerts, monitoring, past
from geostreamz.server.api import generators as generators
from geostreamz.server.api import maps as maps
from geostreamz.server.api import services as services
from geostreamz.server.api.requests import JSON, XML, YAML, Parameter, Request, Response, Route
from geostreamz.server.wire import ARROW

SAS = "/SASESP/eventGenerators"
PAST = "/services/{name}/histories/{output}"
_ALERT = "/services/{name}/alerts/{incident}"
_MADE = (200, 201)
_FENCE = "/services/{name}/geofences/{collection}/{fence}"
_CATEGORY = {"category": Parameter(str, "The fence's category, where several share its name.")}
_AFTER = {"after": Parameter(str, "The cursor of an earlier answer, to get only what has changed since.")}
_OVERWRITE = {"overwrite": Parameter(bool, "Whether to replace a generator of that name.")}
_SERVICE_STATE = {
    "value": Parameter(Literal["started", "stopped"], "The state to be in.", required=True),
    "send": Parameter(bool, "Let a paced replay act on other systems."),
}
_GENERATOR_STATE = {
    "value": Parameter(Literal["started", "stopped", "initialized"], "The state to be in.", required=True),
    "events": Parameter(PositiveInt, "How many more records to publish."),
    "blocksize": Parameter(PositiveInt, "How many events to publish at once."),
    "rate": Parameter(Annotated[float, Field(gt=0, allow_inf_nan=False)], "Events a second."),
    "pause": Parameter(Annotated[int, Field(ge=0, le=10**9)], "Milliseconds between blocks."),
}
_REJECTS = {
    "element": Parameter(str, "Only this element's."),
    "last": Parameter(PositiveInt, "How many of each element's, 100 unless given."),
    "with_time": Parameter(bool, "Whether to add the time at which each was rejected."),
}
_ARROW = {"arrow": Parameter(bool, "Whether to answer in Arrow's stream format.")}
_AT = {
    "time": Parameter(str, "Such as 2020-06-30T14:05Z. Write a + as %2B.", required=True),
    "max_age": Parameter(str, "Leave out tracks that were silent for longer, such as 1h."),
}
_BETWEEN = {
    "start": Parameter(str, "The first time."),
    "end": Parameter(str, "The time to stop before."),
    "track": Parameter(str, "Only this track's."),
    "within": Parameter(str, "Only those in a box: WEST,SOUTH,EAST,NORTH."),
}
_FEW = Annotated[int, Field(gt=0, le=10_000)]
_FIRSTS = {
    "field": Parameter(str, "The field, such as id.", required=True),
    "most": Parameter(_FEW, "How many of the newest.", required=True),
}


def describe_api(call: Request) -> Response:
    """Describe this API in OpenAPI 3.1."""
    paths: dict[str, dict[str, Any]] = {}
    for route in ROUTES:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route)
    return Response(
        {
            "openapi": "3.1.0",
            "info": {"title": "geostreamz management API", "version": version("geostreamz")},
            "paths": paths,
            "security": [{"token": []}],
            "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        }
    )


ROUTES = (
    Route("GET", "/health", monitoring.health, statuses=(200, 503), public=True),
    Route("GET", "/metrics", monitoring.metrics, gives=monitoring.PROMETHEUS_TEXT),
    Route("GET", "/openapi.json", describe_api),
    Route("GET", "/services", services.list_services),
    Route("GET", "/services/{name}", services.show_service),
    Route("PUT", "/services/{name}", services.put_service, takes=(YAML, JSON), statuses=_MADE),
    Route("DELETE", "/services/{name}", services.delete_service),
    Route("PUT", "/services/{name}/state", services.set_service_state, _SERVICE_STATE),
    Route("GET", "/services/{name}/stats", services.stats),
    Route("GET", "/services/{name}/links", services.links),
    Route("GET", "/services/{name}/notices", services.notices),
    Route("GET", "/services/{name}/withheld", services.withheld),
    Route("GET", "/services/{name}/rejects", services.rejects, _REJECTS),
    Route(
        "POST",
        "/services/{name}/rejects/{element}/resend",
        services.resend,
        takes=(JSON,),
        needs_body=False,
        most_bytes=LONGEST_MESSAGE,
    ),
    Route("GET", "/services/{name}/latest/{element}", services.latest, {"port": Parameter(str, "Only this port's.")}),
    Route(
        "POST",
        "/services/{name}/inputs/{input}/events",
        services.post_events,
        takes=(JSON, "application/geo+json", "text/csv"),
        most_bytes=LONGEST_MESSAGE,
    ),
    Route("GET", "/services/{name}/overview", maps.overview),
    Route("GET", "/services/{name}/positions/{flow}", maps.positions, _AFTER, gives=ARROW),
    Route("GET", "/services/{name}/transitions/{flow}", maps.transitions, _AFTER, gives=ARROW),
    Route("GET", "/services/{name}/held/{step}", maps.held, gives=ARROW),
    Route("GET", "/services/{name}/shapes/{collection}", maps.shapes, gives=ARROW),
    Route("GET", PAST + "/at", past.history_at, _AT | _ARROW),
    Route("GET", PAST + "/between", past.history_between, _BETWEEN | _ARROW),
    Route("GET", PAST + "/firsts", past.history_firsts, _FIRSTS | _ARROW),
    Route("GET", PAST + "/activity", past.history_activity, {"bins": Parameter(_FEW, "200 unless given.")}),
    Route("GET", "/services/{name}/alerts", alerts.list_alerts, {"last": Parameter(PositiveInt, "How many.")} | _ARROW),
    *(
        Route("POST", f"{_ALERT}/{answer.__name__}", answer, takes=(JSON,), needs_body=False, works_alerts=True)
        for answer in (alerts.acknowledge, alerts.assign, alerts.annotate)
    ),
    Route("GET", "/services/{name}/geofences", services.list_collections),
    Route("GET", "/services/{name}/geofences/{collection}", services.show_fences),
    Route("PUT", _FENCE, services.put_fence, _CATEGORY, takes=("application/geo+json",), statuses=_MADE),
    Route("DELETE", _FENCE, services.delete_fence, _CATEGORY),
    Route("GET", "/definitions", services.list_definitions),
    Route("GET", "/definitions/{name}", services.show_definition),
    Route("PUT", "/definitions/{name}", services.put_definition, takes=(YAML, JSON), statuses=_MADE),
    Route("DELETE", "/definitions/{name}", services.delete_definition),
    Route("GET", "/generators", generators.list_generators),
    Route("GET", "/generators/{name}", generators.show_generator),
    Route("PUT", "/generators/{name}", generators.put_generator, _OVERWRITE, takes=(YAML, JSON, XML), statuses=_MADE),
    Route("DELETE", "/generators/{name}", generators.delete_generator),
    Route("PUT", "/generators/{name}/state", generators.set_generator_state, _GENERATOR_STATE),
    Route("GET", SAS, generators.list_in_xml, gives=XML),
    Route("GET", SAS + "/{name}", generators.show_in_xml, gives=XML),
    Route("PUT", SAS + "/{name}", generators.put_in_xml, _OVERWRITE, takes=(XML,), gives=XML, statuses=_MADE),
    Route("DELETE", SAS + "/{name}", generators.delete_in_xml, gives=XML),
    Route("PUT", SAS + "/{name}/state", generators.set_state_in_xml, _GENERATOR_STATE, gives=XML),
)


def _operation(route: Route) -> dict[str, Any]:
    in_path = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"{(\w+)}", route.path)
    ]
    in_query = [
        {"name": name, "in": "query", "required": required, "description": meaning}
        | {"schema": TypeAdapter(kind).json_schema()}
        for name, (kind, meaning, required) in route.query.items()
    ]
    responses: dict[str, Any] = {
        str(status): {"description": HTTPStatus(status).phrase, "content": {route.gives: {}}}
        for status in route.statuses
    }
    error = {"schema": {"type": "object", "properties": {"error": {"type": "string"}}, "required": ["error"]}}
    responses["default"] = {"description": "A refusal.", "content": {XML: {}} if route.gives == XML else {JSON: error}}
    operation: dict[str, Any] = {
        "operationId": route.answer.__name__,
        "summary": route.answer.__doc__,
        "parameters": in_path + in_query,
        "responses": responses,
    }
    if route.takes:
        operation["requestBody"] = {
            "required": route.needs_body,
            "content": {media_type: {} for media_type in route.takes},
        }
    return operation | ({"security": []} if route.public else {})
