"""The answers about services, their fences, and definitions."""

import json
from contextlib import suppress
from typing import Any

import pandas as pd

from geostreamz.connectors.http.request_bodies import RefusalError, receipt
from geostreamz.events.combined import CombinedDefinition
from geostreamz.events.definition import Definition
from geostreamz.formats import Csv, GeoJson, Json
from geostreamz.formats.bodies import read_body
from geostreamz.formats.decode.records import to_json_texts
from geostreamz.formats.format import Format
from geostreamz.geo.fences.geofences import Geofences
from geostreamz.messages import Error
from geostreamz.server.api.monitoring import service_reports
from geostreamz.server.api.requests import Request, Response
from geostreamz.server.state.names import look_up
from geostreamz.server.state.services import ServedService
from geostreamz.server.state.vetting import check_nesting
from geostreamz.service.inspect import reports
from geostreamz.service.model.forms import Held, to_form

_FORMATS: dict[str, Format] = {"text/csv": Csv(), "application/geo+json": GeoJson()}
_REJECTS = 100


def list_services(request: Request) -> Response:
    """List the services."""
    return Response([report.summary for report in service_reports(request.state)])


def show_service(request: Request) -> Response:
    """Show a service's status, and each element with its options and what it reads. Secrets are left out."""
    served = _served(request)
    labels = {id(fences): name for name, fences in served.fences.items()}

    def plain(value: Any) -> Any:
        match value:
            case Held():
                return {"held": value.label}
            case CombinedDefinition():
                return list(map(plain, value.members))
            case Definition():
                return _named(value)
            case Geofences():
                return labels.get(id(value), value.label)
        return value

    elements = [
        {
            "name": name,
            "kind": logical.kind,
            "type": logical.element.type,
            "from": {port: list(map(str, links)) for port, links in logical.sources.items()},
            "options": {option: plain(value) for option, value in to_form(logical.element).items()},
            "definition": plain(logical.definition),
        }
        for name, logical in served.description.items()
    ]
    return Response(served.summary() | {"elements": elements, "geofences": list(served.fences)})


def put_service(request: Request) -> Response:
    """Check a service file and keep it. If the service is running, this swaps it in, or changes nothing."""
    new = request.state.services.put(request.name, request.text)
    served = _served(request)
    return Response(served.summary() | {"warnings": served.service.check()}, 201 if new else 200)


def delete_service(request: Request) -> Response:
    """Stop a service, and forget it and its state."""
    request.state.services.remove(request.name)
    return Response({"deleted": request.name})


def set_service_state(request: Request) -> Response:
    """Start or stop a service."""
    if request.query["value"] == "started":
        request.state.services.start(request.name, request.query.get("send"))
    else:
        request.state.services.stop(request.name)
    return Response(_served(request).summary())


def stats(request: Request) -> Response:
    """Give each element's counts, rate and health."""
    return _rows(_served(request).service.stats().reset_index())


def links(request: Request) -> Response:
    """Give the rows that each link has carried."""
    return _rows(_served(request).service.links())


def notices(request: Request) -> Response:
    """Give what the service has told its user, oldest first."""
    return Response(_served(request).service.notices())


def withheld(request: Request) -> Response:
    """Give the newest of what outputs would have sent, had the service been started with `send`."""
    return _rows(_served(request).service.withheld())


def rejects(request: Request) -> Response:
    """Give each element's newest rejects."""
    served, element = _served(request), request.query.get("element")
    if element is not None:
        look_up(served.meters, element, "element that has run called")
    last, with_time = request.query.get("last", _REJECTS), request.query.get("with_time", False)
    return _rows(served.service.rejects(element, last=last, with_time=with_time))


def resend(request: Request) -> Response:
    """Have a running element try its rejects again, or in their place the array of mended records in the body."""
    served, element = _served(request), request.path["element"]
    look_up(served.meters, element, "element that has run called")
    records = _records_in(request) if request.body.strip() else None
    try:
        return Response({"resent": served.service.resend(element, records)})
    except Error as error:
        raise RefusalError(409, str(error)) from None


def latest(request: Request) -> Response:
    """Give the newest 50 rows that have left an element by each port, with their definition."""
    meters, element = _served(request).meters, request.path["element"]
    look_up(meters, element, "element that has run called")
    return Response(
        {
            port: {
                "definition": _named(batch.definition),
                "rows": list(map(json.loads, to_json_texts(batch.data, batch.definition).to_pylist())),
            }
            for port, batch in reports.latest_batches(meters, element, request.query.get("port")).items()
        }
    )


def post_events(request: Request) -> Response:
    """Hand events to a running live input. This waits for room and, with a state folder, for the disk."""
    served, name = _served(request), request.path["input"]
    definition = served.live_input(name).definition
    chunks = read_body(_FORMATS.get(request.media_type, Json()), request.body, definition)
    try:
        for chunk in chunks:
            served.service.push(name, chunk)
    except Error as error:
        raise RefusalError(409, str(error)) from None
    return Response(receipt(chunks, definition))


def list_collections(request: Request) -> Response:
    """List a service's collections of geofences."""
    return Response(
        [{"name": name, "fences": len(fences.current())} for name, fences in _served(request).fences.items()]
    )


def show_fences(request: Request) -> Response:
    """Give a collection's fences as GeoJSON."""
    return Response(
        look_up(_served(request).fences, request.path["collection"], "collection of geofences").to_geojson()
    )


def put_fence(request: Request) -> Response:
    """Add or replace a fence, given as a GeoJSON Feature. Running steps follow."""
    try:
        feature = json.loads(request.text)
        check_nesting(feature)
        properties = feature.get("properties")
    except (ValueError, RecursionError, AttributeError):
        raise Error("the body should be a GeoJSON Feature, in JSON that is not deeply nested.") from None
    stated = properties.get("category") if isinstance(properties, dict) else None
    new = _edit_fence(request, request.query.get("category", None if stated is None else str(stated)), feature)
    return Response({"name": request.path["fence"]}, 201 if new else 200)


def delete_fence(request: Request) -> Response:
    """Remove a fence. Running steps follow."""
    _edit_fence(request, request.query.get("category"), None)
    return Response({"deleted": request.path["fence"]})


def list_definitions(request: Request) -> Response:
    """List the server's definitions."""
    return Response([{"name": name, **plain} for name, plain in request.state.definitions.plain.copy().items()])


def show_definition(request: Request) -> Response:
    """Show a definition."""
    return Response({"name": request.name, **look_up(request.state.definitions.plain, request.name, "definition")})


def put_definition(request: Request) -> Response:
    """Keep a definition that services can name. They read it when they are next sent or started."""
    new = request.state.definitions.put(request.name, request.text)
    return Response(show_definition(request).body, 201 if new else 200)


def delete_definition(request: Request) -> Response:
    """Remove a definition that no service needs."""
    show_definition(request)
    if users := request.state.services.users_of(request.name):
        raise RefusalError(409, f"{request.name} is needed by {', '.join(users)}. Change or delete those first.")
    request.state.definitions.remove(request.name)
    return Response({"deleted": request.name})


def _served(request: Request) -> ServedService:
    return request.state.services[request.name]


def _records_in(request: Request) -> list[Any]:
    with suppress(ValueError, RecursionError):
        check_nesting(records := json.loads(request.text))
        if isinstance(records, list) and all(isinstance(record, dict) for record in records):
            return records
    raise Error("the body should be a JSON array of objects, or empty.")


def _named(definition: Definition) -> dict[str, Any]:
    return {"name": definition.name, **definition.to_plain()}


def _edit_fence(request: Request, category: str | None, feature: Any) -> bool:
    return request.state.services.edit_fence(
        request.name, request.path["collection"], category, request.path["fence"], feature
    )


def _rows(frame: pd.DataFrame) -> Response:
    return Response(frame.to_json(orient="records", date_format="iso").encode())
