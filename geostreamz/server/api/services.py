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
from geostreamz.server.api.monitoring import standings
from geostreamz.server.api.requests import Answer, Call
from geostreamz.server.state.names import look_up
from geostreamz.server.state.services import Served
from geostreamz.server.state.vetting import check_nesting
from geostreamz.service.inspect import reports
from geostreamz.service.model.forms import Held, to_form

_FORMATS: dict[str, Format] = {"text/csv": Csv(), "application/geo+json": GeoJson()}
_REJECTS = 100


def list_services(call: Call) -> Answer:
    """List the services."""
    return Answer([each.summary for each in standings(call.estate)])


def show_service(call: Call) -> Answer:
    """Show a service's status, and each element with its options and what it reads. Secrets are left out."""
    served = _served(call)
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
    return Answer(served.summary() | {"elements": elements, "geofences": list(served.fences)})


def put_service(call: Call) -> Answer:
    """Check a service file and keep it. If the service is running, this swaps it in, or changes nothing."""
    new = call.estate.services.put(call.name, call.text)
    served = _served(call)
    return Answer(served.summary() | {"warnings": served.service.check()}, 201 if new else 200)


def delete_service(call: Call) -> Answer:
    """Stop a service, and forget it and its state."""
    call.estate.services.remove(call.name)
    return Answer({"deleted": call.name})


def set_service_state(call: Call) -> Answer:
    """Start or stop a service."""
    if call.query["value"] == "started":
        call.estate.services.start(call.name, call.query.get("send"))
    else:
        call.estate.services.stop(call.name)
    return Answer(_served(call).summary())


def stats(call: Call) -> Answer:
    """Give each element's counts, rate and health."""
    return _rows(_served(call).service.stats().reset_index())


def links(call: Call) -> Answer:
    """Give the rows that each link has carried."""
    return _rows(_served(call).service.links())


def notices(call: Call) -> Answer:
    """Give what the service has told its user, oldest first."""
    return Answer(_served(call).service.notices())


def withheld(call: Call) -> Answer:
    """Give the newest of what outputs would have sent, had the service been started with `send`."""
    return _rows(_served(call).service.withheld())


def rejects(call: Call) -> Answer:
    """Give each element's newest rejects."""
    served, element = _served(call), call.query.get("element")
    if element is not None:
        look_up(served.meters, element, "element that has run called")
    return _rows(served.service.rejects(element, last=call.query.get("last", _REJECTS)))


def resend(call: Call) -> Answer:
    """Have a running element try its rejects again, or in their place the array of mended records in the body."""
    served, element = _served(call), call.path["element"]
    look_up(served.meters, element, "element that has run called")
    records = _records_in(call) if call.body.strip() else None
    try:
        return Answer({"resent": served.service.resend(element, records)})
    except Error as error:
        raise RefusalError(409, str(error)) from None


def latest(call: Call) -> Answer:
    """Give the newest 50 rows that have left an element by each port, with their definition."""
    meters, element = _served(call).meters, call.path["element"]
    look_up(meters, element, "element that has run called")
    return Answer(
        {
            port: {
                "definition": _named(batch.definition),
                "rows": list(map(json.loads, to_json_texts(batch.data, batch.definition).to_pylist())),
            }
            for port, batch in reports.latest_batches(meters, element, call.query.get("port")).items()
        }
    )


def post_events(call: Call) -> Answer:
    """Hand events to a running live input. This waits for room and, with a state folder, for the disk."""
    served, name = _served(call), call.path["input"]
    definition = served.live_input(name).definition
    chunks = read_body(_FORMATS.get(call.media_type, Json()), call.body, definition)
    try:
        for chunk in chunks:
            served.service.push(name, chunk)
    except Error as error:
        raise RefusalError(409, str(error)) from None
    return Answer(receipt(chunks, definition))


def list_collections(call: Call) -> Answer:
    """List a service's collections of geofences."""
    return Answer([{"name": name, "fences": len(each.current())} for name, each in _served(call).fences.items()])


def show_fences(call: Call) -> Answer:
    """Give a collection's fences as GeoJSON."""
    return Answer(look_up(_served(call).fences, call.path["collection"], "collection of geofences").to_geojson())


def put_fence(call: Call) -> Answer:
    """Add or replace a fence, given as a GeoJSON Feature. Running steps follow."""
    try:
        feature = json.loads(call.text)
        check_nesting(feature)
        properties = feature.get("properties")
    except (ValueError, RecursionError, AttributeError):
        raise Error("the body should be a GeoJSON Feature, in JSON that is not deeply nested.") from None
    stated = properties.get("category") if isinstance(properties, dict) else None
    new = _edit_fence(call, call.query.get("category", None if stated is None else str(stated)), feature)
    return Answer({"name": call.path["fence"]}, 201 if new else 200)


def delete_fence(call: Call) -> Answer:
    """Remove a fence. Running steps follow."""
    _edit_fence(call, call.query.get("category"), None)
    return Answer({"deleted": call.path["fence"]})


def list_definitions(call: Call) -> Answer:
    """List the server's definitions."""
    return Answer([{"name": name, **plain} for name, plain in call.estate.definitions.plain.copy().items()])


def show_definition(call: Call) -> Answer:
    """Show a definition."""
    return Answer({"name": call.name, **look_up(call.estate.definitions.plain, call.name, "definition")})


def put_definition(call: Call) -> Answer:
    """Keep a definition that services can name. They read it when they are next sent or started."""
    new = call.estate.definitions.put(call.name, call.text)
    return Answer(show_definition(call).body, 201 if new else 200)


def delete_definition(call: Call) -> Answer:
    """Remove a definition that no service needs."""
    show_definition(call)
    if users := call.estate.services.users_of(call.name):
        raise RefusalError(409, f"{call.name} is needed by {', '.join(users)}. Change or delete those first.")
    call.estate.definitions.remove(call.name)
    return Answer({"deleted": call.name})


def _served(call: Call) -> Served:
    return call.estate.services[call.name]


def _records_in(call: Call) -> list[Any]:
    with suppress(ValueError, RecursionError):
        check_nesting(records := json.loads(call.text))
        if isinstance(records, list) and all(isinstance(each, dict) for each in records):
            return records
    raise Error("the body should be a JSON array of objects, or empty.")


def _named(definition: Definition) -> dict[str, Any]:
    return {"name": definition.name, **definition.to_plain()}


def _edit_fence(call: Call, category: str | None, feature: Any) -> bool:
    return call.estate.services.edit_fence(call.name, call.path["collection"], category, call.path["fence"], feature)


def _rows(frame: pd.DataFrame) -> Answer:
    return Answer(frame.to_json(orient="records", date_format="iso").encode())
