"""The answers about generators, in JSON and in the XML that SAS ESP's clients read."""

import re
from datetime import timedelta
from xml.etree.ElementTree import Element, SubElement, tostring

from geostreamz.server.api.requests import Request, Response
from geostreamz.server.state.publishing import Publisher

_NOT_IN_XML = re.compile("[^\t\n\r -\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def list_generators(request: Request) -> Response:
    """List the generators."""
    return Response([publisher.summary() for publisher in request.state.generators.all().values()])


def show_generator(request: Request) -> Response:
    """Show a generator's state, its target, and how many events it has published."""
    return Response(request.state.generators[request.name].summary())


def put_generator(request: Request) -> Response:
    """Check a generator and keep it: its options with `service` and `input`, or SAS XML."""
    new = request.state.generators.put(request.name, request.text, overwrite=request.query.get("overwrite", True))
    return Response(show_generator(request).body, 201 if new else 200)


def delete_generator(request: Request) -> Response:
    """Stop a generator and forget it."""
    request.state.generators.remove(request.name)
    return Response({"deleted": request.name})


def set_generator_state(request: Request) -> Response:
    """Start a generator, stop it where it is, or set it back to its beginning."""
    pace = dict(request.query)
    if "pause" in pace:
        pace["pause"] = timedelta(milliseconds=pace["pause"]) or None
    request.state.generators.set_state(request.name, pace.pop("value"), pace)
    return show_generator(request)


def list_in_xml(request: Request) -> Response:
    """List the generators, for a client of SAS ESP."""
    root = Element("event-generators")
    root.extend([_element(publisher) for publisher in request.state.generators.all().values()])
    return Response(tostring(root))


def show_in_xml(request: Request) -> Response:
    """Show a generator's state, for a client of SAS ESP."""
    return Response(tostring(_element(request.state.generators[request.name])))


def put_in_xml(request: Request) -> Response:
    """Check an event-generator document and keep it. One of that name is replaced only with `overwrite`."""
    new = request.state.generators.put(request.name, request.text, overwrite=request.query.get("overwrite", False))
    return Response(show_in_xml(request).body, 201 if new else 200)


def delete_in_xml(request: Request) -> Response:
    """Stop a generator and forget it, for a client of SAS ESP."""
    delete_generator(request)
    return Response(message_in_xml(f"{request.name} is deleted."))


def set_state_in_xml(request: Request) -> Response:
    """Start, stop or initialize a generator, for a client of SAS ESP."""
    set_generator_state(request)
    return show_in_xml(request)


def message_in_xml(text: str) -> bytes:
    """Return a message as SAS ESP's clients look for one."""
    root = Element("response")
    SubElement(root, "message").text = _NOT_IN_XML.sub("?", text)
    return bytes(tostring(root))


def _element(publisher: Publisher) -> Element:
    summary = publisher.summary()
    # SAS's client takes a generator for running unless its state has "stop" in it.
    state = "started" if summary["state"] == "started" else "stopped"
    element = Element("event-generator", name=publisher.name, state=state, events=str(summary["published"]))
    target = f"dfESP://localhost/{publisher.service}/query/{publisher.input}"
    SubElement(element, "publish-target").text = _NOT_IN_XML.sub("?", target)
    return element
