import json

import pandas as pd
import pytest
import streamz

import geostreamz as gs
import geostreamz_widgets as gw
from tests.scenes import until

SHIPS = gs.Definition(
    "ships", fields={"MMSI": "string", "SOG": "double", "VesselName": "string", "seen": "date"}, track_id="MMSI"
)
VESSEL = gs.Definition(
    "vessel", fields={"id": "string", "speed": "short", "name": "string", "port": "string"}, track_id="id"
)


@pytest.fixture
def make():
    made = []
    yield lambda *source, **options: made.append(gw.FieldMapper(*source, **options)) or made[-1]
    for mapper in made:
        mapper.close()


@pytest.fixture
def ships():
    rows = pd.DataFrame({"MMSI": ["1", "2"], "SOG": [4.0, 4.5], "VesselName": ["Ada", "Bo"], "seen": [0, 60]})
    return gs.Service("mapped").input(gs.inputs.Frame(rows), SHIPS)


def shown(mapper):
    return json.loads(json.dumps(mapper.snapshot().content))


def take(mapper, name, kind, text=""):
    """Change a row as the browser does, or add it."""
    content = shown(mapper)
    rules = {rule["name"]: rule for rule in content["draft"]["rules"]}
    rules[name] = rules.get(name, {"id": name, "name": name}) | {"kind": kind, "text": text}
    mapper.receive({"draft": {"rules": list(rules.values())}, "generation": content["generation"]})


def beside(mapper, name):
    content = shown(mapper)
    return next(content["rows"][rule["id"]] for rule in content["draft"]["rules"] if rule["name"] == name)


def test_it_shows_what_is_implied_unmapped_and_suggested(make, ships):
    mapper = make(ships, VESSEL)
    found = {name: [beside(mapper, name)[key] for key in ("reads", "unmapped", "suggestion")] for name in VESSEL.fields}
    assert found == {
        "id": [["MMSI"], False, None],
        "speed": [[], True, "SOG"],
        "name": [[], True, "VesselName"],
        "port": [[], True, None],
    }


def test_a_field_that_cannot_convert_is_not_suggested(make):
    assert beside(make(SHIPS, gs.Definition(fields={"Seen": "boolean"})), "Seen")["suggestion"] is None


def test_a_lossy_field_is_flagged_with_the_rows_that_it_rejects(make, ships, caplog):
    mapper = make(ships, VESSEL, fields={"speed": "SOG"})
    assert "fraction" in beside(mapper, "speed")["loss"]
    assert beside(mapper, "speed")["rejects"].startswith("Rejects 1 of the sample: 4.5")
    take(mapper, "speed", "expression", "SOG * 2")
    assert shown(mapper)["after"]["rows"] == [["1", "8", "", ""], ["2", "9", "", ""]]
    assert not caplog.records


@pytest.mark.parametrize("text", ["New York", "SOG", 'it\'s "x" \\', "007", "12", "`a` & b", "None", "<img src=x>"])
def test_a_constant_stays_text_and_opens_as_a_constant(make, ships, text):
    mapper = make(ships, VESSEL)
    take(mapper, "port", "constant", text)
    assert ships.step(mapper.value).preview()["port"].tolist() == [text, text]
    rule = shown(make(ships, VESSEL, fields=mapper.value.fields))["draft"]["rules"][-1]
    assert (rule["kind"], rule["text"]) == ("constant", text)


def test_each_mistake_shows_beside_its_field(make, ships):
    mapper = make(ships, VESSEL, fields={"speed": "seen", "name": "VesselNam"})
    assert (mapper.value, mapper.python) == (None, "")
    assert beside(mapper, "speed")["problem"] == "a date cannot become a short."
    assert "Did you mean 'VesselName'?" in beside(mapper, "name")["problem"]
    take(mapper, "speed", "empty")
    take(mapper, "name", "field", "VesselName")
    names = {}
    exec(mapper.python, names)
    assert names["map_fields"] == mapper.value == gs.steps.MapFields({"speed": None, "name": "VesselName"}, to=VESSEL)


def test_another_crs_is_marked_at_the_position(make):
    def located(crs):
        return gs.Definition(fields={"x": "double", "y": "double"}, geometry={"x": "x", "y": "y", "crs": crs})

    assert "Use project first" in beside(make(located(4326), located(3857)), "x")["problem"]


def test_it_works_from_a_definition_alone_and_with_no_target(make):
    mapper, observed = make(SHIPS), []
    mapper.observe(lambda event: observed.append(dict(event["new"].fields)), "value")
    assert mapper.value is None
    take(mapper, "twice", "expression", "SOG * 2")
    assert (shown(mapper)["after"]["rows"], beside(mapper, "twice")["type"]) == ([["25"]], "double")
    assert "made up" in shown(mapper)["sampleNote"]
    mapper.value = gs.steps.MapFields({"name": "VesselName"}, to=VESSEL)
    assert shown(mapper)["targetName"] == "vessel"
    assert observed == [{"twice": "SOG * 2"}, {"name": "VesselName"}]


@pytest.mark.parametrize("many", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        *({"type": name} for name in ("string", "boolean", "short", "long", "float", "geometry")),
        {"type": "double", "decimal": ",", "thousands": "."},
        {"type": "date", "format": "%d/%m/%Y", "timezone": "Asia/Tokyo"},
        {"type": "geometry", "shape": "point", "crs": 3857},
        {"type": "group", "fields": {"at": "date", "place": "geometry"}},
    ],
)
def test_the_made_up_row_passes_unchanged_whatever_its_type(make, options, many):
    definition = gs.Definition(fields={"a": gs.Field(**options, many=many)})
    content = shown(make(definition, definition))
    assert content["after"]["rows"] == content["before"]["rows"]
    assert content["after"]["rows"][0][0]


@pytest.mark.parametrize("old", ["short", "integer", "long", "float", "double"])
@pytest.mark.parametrize("new", ["short", "integer", "long", "float", "double", "boolean"])
def test_a_conversion_is_flagged_exactly_when_a_number_can_be_lost(old, new):
    hardest = {"short": 2**15 - 1, "integer": 2**31 - 1, "long": 2**62 + 1, "float": 0.5, "double": 0.1}[old]
    source, step = gs.Definition(fields={"n": old}), gs.steps.MapFields(to=gs.Definition(fields={"n": new}))
    harness = gs.testing.Harness(gs.testing.source(source).step(step))
    harness.feed({"n": hardest})
    assert bool(step.origins(source)["n"].loss) == (harness.rows()["n"].tolist() != [hardest])


def test_a_step_that_no_output_reads_can_be_edited(make, ships):
    flow = ships.filter("SOG > 4").map_fields({"n": "SOG"})
    mapper = make(flow)
    take(mapper, "n", "field", "VesselName")
    mapper.receive({"apply": True})
    assert ships.service[flow.name].preview()["n"].tolist() == ["Bo"]


def test_apply_changes_a_running_step_each_time(make):
    service, stream = gs.Service("live mapping"), streamz.Stream()
    flow = service.input(gs.inputs.Streamz(stream), SHIPS).map_fields({"name": "VesselName"}, to=VESSEL)
    kept = flow.output(gs.outputs.Memory(last=10))
    service.start()
    try:
        mapper = make(flow)
        for port in ("Oslo", "Riga"):
            take(mapper, "port", "constant", port)
            mapper.receive({"apply": True})
            until(lambda: shown(mapper)["note"] == "Applied to the running service.")
            stream.emit({"MMSI": "1", "VesselName": "Ada"})
            service.flush()
        assert kept.to_pandas()[["name", "port"]].to_numpy().tolist() == [["Ada", "Oslo"], ["Ada", "Riga"]]
        mapper.receive({"reload": True})
        assert shown(mapper)["after"]["rows"] == [["1", "", "Ada", "Riga"]] * 2
        assert service.newest is service
    finally:
        service.stop()


def test_on_apply_gets_the_step(make, ships):
    applied = []
    mapper = make(ships, VESSEL, on_apply=applied.append)
    mapper.receive({"apply": True})
    assert applied == [gs.steps.MapFields(to=VESSEL)]


def test_a_wrong_argument_is_refused(make, ships):
    with pytest.raises(gs.Error, match="Did you mean 'name'"):
        make(ships, VESSEL, fields={"nam": "VesselName"})
    with pytest.raises(gs.Error, match="a flow, a stream or a definition"):
        make("ships.csv")


def test_metres_in_degrees_are_rejected_and_a_bare_year_is_no_date(make, ships):
    target = gs.Definition(fields={"x": "double", "y": "double", "on": "date"}, geometry={"x": "x", "y": "y"})
    mapper = make(ships, target, fields={"x": "SOG * 100000", "y": "SOG"})
    assert (shown(mapper)["rejected"], shown(mapper)["rejects"]["rows"][0][0]) == (
        2,
        "x: the longitude 400000 is beyond 180.",
    )
    take(mapper, "on", "constant", "2025")
    assert mapper.value is None
    assert "such as 2025-01-01" in json.dumps(shown(mapper)["rows"])
    moved = ships.map_fields({"x": "SOG", "y": "SOG"}, to=target).calculate({"y": "y * 21"})
    assert moved.preview()["y"].tolist() == [84]
