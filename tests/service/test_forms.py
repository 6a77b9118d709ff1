"""Options as forms show them, and back."""

import json

import pandas as pd
import pytest
import streamz

import geostreamz as gs
from geostreamz.extension import FormError, Held
from tests.connectors.examples import EXAMPLES as CONNECTORS
from tests.scenes import FIX, boxes
from tests.steps.examples import EXAMPLES

catalog = gs.catalog


def elements():
    return [
        gs.inputs.File("a b.csv", format={"type": "csv", "delimiter": "\t", "columns": ["NO", "1"]}, speed=1e22),
        gs.inputs.Frame(pd.DataFrame({"a": [1]}), loop=True, max_ahead="90s"),
        gs.inputs.Streamz(streamz.Stream()),
        gs.steps.Apply(len, adds={"n": {"type": "double", "nulls": [511]}}, per="record"),
        gs.steps.Apply("some.module:name", returns=FIX),
        gs.steps.Calculate({"a, b": "1", "c": "'x: y'"}),
        gs.steps.Drop(fields=["a, b", " c"]),
        gs.steps.Enrich("t.csv", key="id", fields="owner", prefix=" ", refresh="1h"),
        gs.steps.Choice({"low": "n < 0", "high": "n > 9"}),
        gs.steps.Explode("cargo", keep_empty=True),
        gs.steps.Filter("n > 1"),
        gs.steps.Geofence(boxes(A=0), transitions="exit"),
        gs.steps.Geotag(boxes(A=0), choose="first", with_category=True),
        gs.steps.MapFields({"id": "n"}, to=FIX),
        gs.steps.Merge(),
        gs.steps.Project(2263),
        gs.steps.Select(["b", "a"]),
        *EXAMPLES,
        *CONNECTORS,
        gs.outputs.File("out", format="jsonl"),
        gs.outputs.Memory(last=100),
        gs.outputs.Streamz(streamz.Stream(), per="record"),
    ]


def test_every_type_comes_back_from_its_form_as_it_was(request, monkeypatch):
    monkeypatch.chdir(request.config.invocation_params.dir)  # where the examples' paths were made
    listed = {
        catalog.model_for(kind, name) for kind in ("input", "step", "output") for name in catalog.type_names(kind)
    }
    assert listed <= set(map(type, elements()))
    for element in elements():
        values = catalog.to_form(element)
        held = any(isinstance(value, Held) for value in values.values())
        assert dict(catalog.from_form(type(element), values, element if held else None)) == dict(element)
        json.dumps([value for value in values.values() if not isinstance(value, Held | gs.Definition | gs.Geofences)])


@pytest.mark.parametrize(
    ("model", "values", "option", "words"),
    [
        (gs.inputs.File, {"path": " "}, "path", "required"),
        (gs.inputs.File, {"path": "a.csv", "speed": "fast"}, "speed", "valid number"),
        (gs.inputs.File, {"path": "a.csv", "max_ahead": "soon"}, "max_ahead", "not a duration"),
        (gs.inputs.File, {"path": "a.csv", "format": "{type: "}, "format", "not valid YAML"),
        (gs.inputs.File, {"path": "a.csv", "format": "cvs"}, "format", "Did you mean 'csv'"),
        (gs.steps.Calculate, {"fields": [["a", "1"], ["a", "2"]]}, "fields", "twice"),
        (gs.steps.Calculate, {"fields": [["a", ""]]}, "fields", "needs a value"),
        (gs.steps.Apply, {"function": "m:f", "adds": "n: dubble"}, "adds", "n.type: 'dubble'"),
    ],
)
def test_a_mistake_is_put_down_to_its_option(model, values, option, words):
    with pytest.raises(FormError) as error:
        catalog.from_form(model, values)
    assert list(error.value.problems) == [option]
    assert words in error.value.problems[option]


def test_a_blank_is_the_default_and_a_path_keeps_its_place(folder):
    ships = gs.Service.load(gs.sample.SERVICE).description["ships"].element.copy(speed=5)
    again = catalog.from_form(gs.inputs.File, catalog.to_form(ships) | {"speed": ""}, ships)
    assert (again.speed, again.path.path) == (None, ships.path.path)
