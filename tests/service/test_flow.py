import inspect
from datetime import timedelta

import pytest

import geostreamz as gs
from geostreamz.contracts.durations import parse_duration
from geostreamz.geo.geodesy.distances import Metres, parse_distance
from geostreamz.options import descriptions_of
from tests.scenes import FIX, fix, stored

STEPS = sorted(gs.catalog.type_names("step"))


@pytest.mark.parametrize("name", [name for name in STEPS if name != "merge"])
def test_each_step_is_a_method_with_the_options_of_its_model(name):
    model = gs.catalog.model_for("step", name)
    parameters = dict(inspect.signature(getattr(gs.Flow, name)).parameters)
    assert parameters.keys() - {"self", "name"} == {*model.model_fields, *model.input_ports[1:]} - {"type"}
    for option in model.model_fields.keys() - {"type"}:
        field, default = model.model_fields[option], parameters[option].default
        description = " ".join(descriptions_of(model).get(option, "").split())
        assert description, f"{option} is not documented"
        assert description in " ".join(getattr(gs.Flow, name).__doc__.split())
        assert field.is_required() == (default is inspect.Parameter.empty)
        if isinstance(field.default, timedelta):
            assert parse_duration(default) == field.default
        elif isinstance(field.default, Metres):
            assert parse_distance(default) == field.default
        elif not field.is_required() and (name, option) != ("map_fields", "fields"):
            assert default == field.default


@pytest.mark.parametrize("name", STEPS)
def test_a_wrong_keyword_to_a_step_is_explained_as_one_to_an_input_is(service, name):
    method, model = getattr(stored(service, [fix(0)]), name), gs.catalog.model_for("step", name)
    for option in {*model.model_fields, "name"} - {"type"}:
        with pytest.raises(gs.Error) as caught:
            method(**{option + option[-1]: 1})
        assert str(caught.value) == f"{name}: there is no option {option + option[-1]!r}. Did you mean {option!r}?"


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda flow: flow.filter(), "filter: the option 'where' is missing."),
        (lambda flow: flow.enrich("a.csv", name="types"), "types: the option 'key' is missing."),
        (lambda flow: flow.motion("1h"), "motion: it takes its options by keyword. They are: expire_after, prefix"),
        (lambda flow: flow.motion(zzz=1), "there is no option 'zzz'. Choose from: expire_after, prefix, name."),
        (lambda flow: flow.output(gs.outputs.Memory(), nme="a"), "there is no option 'nme'. Did you mean 'name'"),
        (lambda flow: flow.step(gs.steps.Motion(), nme="a"), "there is no option 'nme'. Did you mean 'name'"),
        (lambda flow: flow.preview(smple=[]), "there is no option 'smple'. Did you mean 'sample'"),
    ],
)
def test_other_calls_that_do_not_fit_are_explained(service, call, words):
    with pytest.raises(gs.Error, match=words):
        call(stored(service, [fix(0)]))


@pytest.mark.parametrize(
    ("written", "seconds"), [("30s", 30), ("10min", 600), ("1.5 h", 5400), ("30d", 2_592_000), ("500ms", 0.5), (2, 2)]
)
def test_durations(written, seconds):
    assert parse_duration(written).total_seconds() == seconds


@pytest.mark.parametrize("written", ["10m", "soon", "", 0, -1, float("nan"), True, "999999999999d"])
def test_what_is_not_a_duration(written):
    with pytest.raises(gs.Error, match="duration"):
        parse_duration(written)


@pytest.mark.parametrize(
    ("written", "metres", "again"),
    [("500m", 500, "500m"), ("2 km", 2000, "2km"), ("1nmi", 1852, "1nmi"), ("120ft", 36.576, "36.576m"), (7, 7, "7m")],
)
def test_distances(written, metres, again):
    assert (parse_distance(written), str(parse_distance(written))) == (metres, again)


@pytest.mark.parametrize("written", ["1nm", "far", "", 0, "-1m", float("nan"), True, "30000km"])
def test_what_is_not_a_distance(written):
    with pytest.raises(gs.Error, match="distance"):
        parse_distance(written)


def test_flows_of_two_services_do_not_mix(service):
    with pytest.raises(gs.Error, match="belongs to another service"):
        stored(service, [fix(0)]).merge(stored(gs.Service("another"), [fix(0)]))


def test_the_longest_flow_runs_and_a_longer_one_is_refused(service):
    flow = stored(service, [fix(0)])
    for _ in range(98):
        flow = flow.filter("n == 0")
    flow.output(gs.outputs.Memory())
    assert service.run().loc["memory", "in"] == 1
    with pytest.raises(gs.Error, match="100 elements at most"):
        flow.filter("n == 0").filter("n == 0")


def test_elements_are_frozen_and_refuse_unknown_options():
    with pytest.raises(gs.Error, match="there is no option 'sped'. Did you mean 'speed'"):
        gs.inputs.File("a.csv", sped=2)
    with pytest.raises(gs.Error, match="speed: it should be greater than 0, not 0"):
        gs.inputs.File("a.csv", speed=0)
    with pytest.raises(ValueError, match="frozen"):
        gs.inputs.File("a.csv").speed = 2
    with pytest.raises(TypeError, match="read-only"):
        FIX.fields["more"] = gs.Field("long")


def test_a_definition_survives_json_and_shows_its_text_as_text():
    types = ["string", "boolean", "short", "integer", "long", "float", "double", "date", "geometry"]
    group = {"type": "group", "many": True, "fields": {"<b>": {"type": "date", "timezone": "Europe/Oslo"}}}
    definition = gs.Definition(
        "all", fields={**{name: name for name in types}, "group": group}, geometry="geometry", owner="input:feed"
    )
    assert gs.Definition.from_json(definition.to_json()) == definition
    assert "group.&lt;b&gt;" in definition._repr_html_()
    assert "inferred from feed" in repr(definition)
    assert definition.arrow_schema
    assert repr(definition["long"]) == "Field(type='long')"
