"""The answers about generators, in JSON and in the XML that SAS ESP's clients read."""

import re
from datetime import timedelta
from xml.etree.ElementTree import Element, SubElement, tostring

from geostreamz.server.api.requests import Answer, Call
from geostreamz.server.state.publishing import Publisher

_NOT_IN_XML = re.compile("[^\t\n\r -\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def list_generators(call: Call) -> Answer:
    """List the generators."""
    return Answer([each.summary() for each in call.estate.generators.all().values()])


def show_generator(call: Call) -> Answer:
    """Show a generator's state, its target, and how many events it has published."""
    return Answer(call.estate.generators[call.name].summary())


def put_generator(call: Call) -> Answer:
    """Check a generator and keep it: its options with `service` and `input`, or SAS XML."""
    new = call.estate.generators.put(call.name, call.text, overwrite=call.query.get("overwrite", True))
    return Answer(show_generator(call).body, 201 if new else 200)


def delete_generator(call: Call) -> Answer:
    """Stop a generator and forget it."""
    call.estate.generators.remove(call.name)
    return Answer({"deleted": call.name})


def set_generator_state(call: Call) -> Answer:
    """Start a generator, stop it where it is, or set it back to its beginning."""
    pace = dict(call.query)
    if "pause" in pace:
        pace["pause"] = timedelta(milliseconds=pace["pause"]) or None
    call.estate.generators.set_state(call.name, pace.pop("value"), pace)
    return show_generator(call)


def list_in_xml(call: Call) -> Answer:
    """List the generators, for a client of SAS ESP."""
    root = Element("event-generators")
    root.extend([_element(each) for each in call.estate.generators.all().values()])
    return Answer(tostring(root))


def show_in_xml(call: Call) -> Answer:
    """Show a generator's state, for a client of SAS ESP."""
    return Answer(tostring(_element(call.estate.generators[call.name])))


def put_in_xml(call: Call) -> Answer:
    """Check an event-generator document and keep it. One of that name is replaced only with `overwrite`."""
    new = call.estate.generators.put(call.name, call.text, overwrite=call.query.get("overwrite", False))
    return Answer(show_in_xml(call).body, 201 if new else 200)


def delete_in_xml(call: Call) -> Answer:
    """Stop a generator and forget it, for a client of SAS ESP."""
    delete_generator(call)
    return Answer(message_in_xml(f"{call.name} is deleted."))


def set_state_in_xml(call: Call) -> Answer:
    """Start, stop or initialize a generator, for a client of SAS ESP."""
    set_generator_state(call)
    return show_in_xml(call)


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
