"""Small exports, and the means to run what they become on rows of our own."""

import json
from itertools import pairwise
from pathlib import Path
from xml.sax.saxutils import escape, quoteattr

from ruamel.yaml import YAML

import geostreamz as gs


def tag(element, *inside, **attributes):
    written = "".join(f" {name}={quoteattr(str(value))}" for name, value in attributes.items())
    return f"<{element}{written}>{''.join(inside)}</{element}>"


def configured(part, uri, settings):
    properties = (tag("property", escape(str(value)), name=name) for name, value in settings.items())
    return tag(part, tag("properties", *properties), uri=f"{uri}/10.5.1")


def definition(name, fields):
    """Each word of `fields` is NAME:TYPE, and then any tags."""
    written = [
        tag("fieldDefinition", tag("fieldDefinitionTag", *(tag("name", each) for each in tags)), name=field, type=kind)
        for field, kind, *tags in (word.split(":") for word in fields.split())
    ]
    return tag("geoEventDefinition", tag("fieldDefinitions", *written), name=name, guid=name)


def end(kind, adapter, transport, adapting, **settings):
    return tag(
        kind,
        configured("adapter", f"com.esri.ges.adapter.{kind}/{adapter}", adapting),
        configured("transport", f"com.esri.ges.transport.{kind}/{transport}", settings),
        name=kind,
    )


def source(transport="TCP", adapter="Generic-JSON", adapting=None, **settings):
    adapting = {"ExistingGeoEventDefinitionName": "Car"} | (adapting or {})
    return end("input", adapter, transport, adapting, **(settings or {"mode": "SERVER", "port": 5565}))


def target(transport="TCP", adapter="Generic-JSON", **settings):
    return end("output", adapter, transport, {}, **(settings or {"mode": "SERVER", "port": 5575}))


def processor(kind, domain="com.esri.ges.processor", **settings):
    return configured("processor", f"{domain}/{kind}", settings)


def where(operand, operator, value=""):
    return tag("attributeCondition", operand=operand, operator=operator, value=value)


def logic(operator, *conditions):
    return tag("logicalCondition", *conditions, operator=operator)


def spatial(operator, fences):
    return tag("spatialCondition", operand="GEOMETRY", operator=operator, geofence=fences)


def fence(category, name, west, south, east, north, wkid=4326, **attributes):
    ring = [[west, south, 0], [west, north, 0], [east, north, 0], [east, south, 0], [west, south, 0]]
    shape = json.dumps({"rings": [ring], "spatialReference": {"wkid": wkid}})
    return tag("geofence", tag("geometries", shape), category=category, name=name, **attributes)


CAR = definition(
    "Car",
    "id:String:TRACK_ID at:Date:TIME_START a:Integer b:Integer v:Double:SPEED s:String on:Boolean g:Geometry:GEOMETRY",
)


def export(*nodes, name="cars", input=None, output=None, definitions=(CAR,), flow=None, **sections):
    """Write an export whose one service leads through `nodes` in turn, which are called n0, n1 and so on."""
    names = ["input", *(f"n{place}" for place in range(len(nodes))), "output"]
    service = tag(
        "geoEventService",
        tag("inputs", tag("input", ref="input")),
        tag("outputs", tag("output", ref="output")),
        tag("nodes", *(tag("node", node, name=called) for called, node in zip(names[1:], nodes, strict=False))),
        tag("flow", *(tag("from", tag("to", ref=b), ref=a) for a, b in flow or pairwise(names))),
        name=name,
    )
    sections |= {"geoEventServices": [service], "inputs": [input or source()], "outputs": [output or target()]}
    sections["geoEventDefinitions"] = definitions
    path = Path("export.xml")
    path.write_text(tag("template", *(tag(key, *entries) for key, entries in sections.items())), encoding="utf-8")
    return path


def imported(*nodes, **options):
    return gs.import_geoevent(export(*nodes, **options), "out", overwrite=True)


def document(path):
    return YAML(typ="safe", pure=True).load(path)


def rewritten(path, written):
    YAML().dump(written, path)
    return gs.Service.load(path)


def run_on(path, records, suffix="jsonl"):
    """Run a service with a file for its input, and files for its outputs. Return all that they are given."""
    written, data = document(path), path.with_name(f"rows.{suffix}")
    data.write_text(records if isinstance(records, str) else "\n".join(map(json.dumps, records)), encoding="utf-8")
    for name, entry in written["inputs"].items():
        kept = {"format": entry["format"]} if isinstance(records, str) else {}
        written["inputs"][name] = {"type": "file", "path": data.name, "definition": entry["definition"], **kept}
    outputs = written["outputs"]
    written["outputs"] = {
        name: {"type": "file", "from": outputs[name]["from"], "path": f"{name}.jsonl"} for name in outputs
    }
    rewritten(path, written).run()
    texts = (path.with_name(f"{name}.jsonl").read_text(encoding="utf-8") for name in outputs)
    return [json.loads(line) for text in texts for line in text.splitlines()]


def cars(*changes):
    return [
        {"id": "c", "at": f"2024-01-01T00:{n // 60:02}:{n % 60:02}Z", "g": "0,0"} | each
        for n, each in enumerate(changes)
    ]


def outcome(report, name):
    return next(each for each in report.elements if each.name == name)
