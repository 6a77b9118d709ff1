import copy
import json

import pandas as pd
import pytest
import streamz

import geostreamz as gs
import geostreamz_widgets as gw
from tests.connectors.wires import line, tcp_server
from tests.scenes import until

BUSES = "id,when,lon,lat,speed\nA,2025-04-03T10:00:00Z,4.351,50.851,12\nB,2025-04-03T10:01:00Z,4.362,50.862,off\n"


@pytest.fixture
def make():
    made = []
    yield lambda *source, **options: made.append(gw.DefinitionEditor(*source, **options)) or made[-1]
    for editor in made:
        editor.close()


@pytest.fixture
def buses(tmp_path):
    (tmp_path / "buses.csv").write_text(BUSES)
    return tmp_path / "buses.csv"


def shown(editor):
    return json.loads(json.dumps(editor.snapshot().content))


def edit(editor, change):
    """Change the form as the browser does."""
    content = shown(editor)
    form = content["draft"] | {"owner": "user"}
    change(form)
    editor.receive({"draft": form, "generation": content["generation"]})


def row(form, name):
    return next(field for field in form["fields"] if field["name"] == name)


def change(editor, field, **options):
    edit(editor, lambda form: row(form, field).update(options))


def beside(editor, name, kind="problems"):
    content = shown(editor)
    return content[kind].get(row(content["draft"], name)["id"])


def test_a_file_opens_with_guessed_roles_and_its_own_values(make, buses):
    editor = make(buses)
    assert editor.value == gs.Definition.infer(buses, guess_roles=True)
    assert (editor.value.track_id, editor.value.time, editor.value.geometry_fields) == ("id", "when", ("lon", "lat"))
    assert beside(editor, "speed", "values") == ["12", "off"]
    assert editor.format is None


def test_rejects_show_with_their_reasons_until_a_null_code_mends_them(make, buses):
    editor = make(buses)
    change(editor, "speed", type="double")
    assert shown(editor)["rejects"]["rows"] == [["2", "speed: 'off' is not a number.", BUSES.splitlines()[2]]]
    assert beside(editor, "speed", "warnings") == "Rejects 1 of the sample: 'off' is not a number."
    change(editor, "speed", nulls="off, 511")
    assert (shown(editor)["passed"], shown(editor)["rejected"]) == (2, 0)
    assert editor.value["speed"] == gs.Field("double", nulls=["off", 511])


def test_ambiguous_dates_open_with_the_error_beside_the_field(make, tmp_path):
    (tmp_path / "a.csv").write_text("id,when,size\nA,03/04/2025 10:00,1\n")
    editor = make(tmp_path / "a.csv")
    problem = beside(editor, "when")
    assert "day or its month first" in problem["text"]
    assert problem["formats"] == ["%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M"]
    change(editor, "when", format=problem["formats"][0], timezone="Europe/Brussels")
    assert shown(editor)["problems"] == {}
    assert shown(editor)["rows"]["rows"] == [["A", "2025-04-03 08:00:00 UTC", "1"]]


@pytest.mark.parametrize(
    ("field", "options", "control", "text"),
    [
        ("when", {"timezone": "Europe/Brusels"}, "timezone", "Europe/Brussels"),
        ("when", {"format": "%Q"}, "format", "%Q"),
        ("speed", {"name": "lat"}, "name", "another field"),
        ("speed", {"name": " "}, "name", "needs a name"),
        ("speed", {"type": "group"}, "type", "needs a member"),
        ("speed", {"type": "geometry", "crs": "nowhere"}, "crs", "not a known CRS"),
    ],
)
def test_a_mistake_marks_its_control_and_leaves_no_value(make, buses, field, options, control, text):
    editor = make(buses)
    place = row(shown(editor)["draft"], field)["id"]
    change(editor, field, **options)
    assert (editor.value, editor.python) == (None, "")
    assert shown(editor)["problems"][place]["control"] == control
    assert text in shown(editor)["problems"][place]["text"]


def test_roles_and_the_crs_have_their_own_errors(make, buses):
    editor = make(buses)
    edit(editor, lambda form: form.update(crs="EPSG:3857"))
    assert "look like degrees" in shown(editor)["problems"]["crs"]["text"]
    change(editor, "when", type="string")
    assert "should be date" in shown(editor)["problems"]["time"]["text"]


def test_a_role_follows_a_renamed_field_and_a_missing_column_is_marked(make, buses):
    editor = make(buses)
    change(editor, "id", name="bus")
    assert editor.value.track_id == "bus"
    assert "there is no column 'bus'" in beside(editor, "bus")["text"]
    assert shown(editor)["unread"] == ["id"]
    change(editor, "bus", column="id")
    assert (editor.value["bus"].column, shown(editor)["unread"], shown(editor)["problems"]) == ("id", [], {})
    assert shown(editor)["rows"]["columns"][0] == "bus"


def test_every_option_survives_the_form_and_the_python(make):
    fields = {
        '<b>"a"': gs.Field("double", nulls=[511, -1.5, "n,a", "007"], decimal=",", thousands=" ", tags=["x", "y"]),
        "at": gs.Field("date", format="%d.%m.%Y", timezone="Europe/Oslo"),
        "stops": gs.Field("group", many=True, fields={"at": gs.Field("date", unit="ms"), "n": "short"}),
        "shape": gs.Field("geometry", shape="point", crs="EPSG:3857"),
    }
    definition = gs.Definition("trips", fields=fields, time="at", geometry="shape")
    editor, names = make(definition), {}
    exec(editor.python, names)
    assert editor.value == names["trips"] == definition


def test_observers_hear_of_assignments_and_of_a_new_order(make):
    editor, observed = make(), []
    assert editor.value is None
    editor.observe(lambda event: observed.append(list(event["new"].fields)), "value")
    editor.value = gs.Definition(fields={"a": "long", "b": "long"})
    edit(editor, lambda form: form["fields"].reverse())
    assert observed == [["a", "b"], ["b", "a"]]
    with pytest.raises(gs.Error, match="should be a gs.Definition"):
        editor.value = "a"


def test_an_edit_of_a_form_that_has_been_replaced_is_dropped(make, buses):
    editor = make(buses)
    old = copy.deepcopy(shown(editor))
    editor.value = gs.Definition(fields={"id": "string"})
    editor.receive({"draft": old["draft"], "generation": old["generation"]})
    assert list(editor.value.fields) == ["id"]


def test_pasted_json_offers_its_record_paths(make):
    editor = make()
    editor.receive({"text": json.dumps({"links": [{"to": "x"}], "data": {"buses": [{"id": "A"}, {"id": "B"}]}})})
    assert [place["keys"] for place in shown(editor)["sample"]["places"]] == [
        [],
        ["links"],
        ["data"],
        ["data", "buses"],
    ]
    assert (editor.format, list(editor.value.fields)) == (gs.formats.Json(records="data.buses"), ["id"])
    assert 'gs.formats.Json(records="data.buses")' in editor.python
    editor.receive({"format": {"type": "json", "records": "links"}})
    assert list(editor.value.fields) == ["to"]


@pytest.mark.parametrize(
    "text", ["id;stops\n1;a\n2;b", '{"id": 1, "stops": [{"n": 1}]}\n{"id": 2}', ' [{"id": 1, "stops": []},\n{"id": 2}]']
)
def test_pasted_text_is_read_in_its_format(make, text):
    editor = make()
    editor.receive({"text": text})
    assert (list(editor.value.fields), shown(editor)["passed"]) == (["id", "stops"], 2)


def test_a_path_that_cannot_be_one_is_a_message(make):
    assert shown(make("x" * 5000))["sample"]["problem"]


def test_a_file_that_cannot_be_read_says_why_and_a_format_mends_it(make, tmp_path):
    editor = make(tmp_path / "none.csv")
    assert "there is no file" in shown(editor)["sample"]["problem"]
    (tmp_path / "old.dat").write_bytes("town;n\nMalmö;1\nLiège;2\n".encode("cp1252"))
    editor.receive({"path": str(tmp_path / "old.dat")})
    assert "does not tell its format" in shown(editor)["sample"]["problem"]
    editor.receive({"format": {"type": "csv", "encoding": "nonsense"}})
    assert "not a text encoding" in shown(editor)["sample"]["problem"]
    editor.receive({"format": {"type": "csv", "encoding": "cp1252", "skip": "0"}})
    assert beside(editor, "town", "values") == ["Malmö", "Liège"]


def test_another_sample_leaves_an_edited_definition_alone(make, buses):
    editor = make(buses)
    change(editor, "speed", type="double")
    edited = editor.value
    editor.receive({"text": "n\n1\n"})
    assert editor.value == edited
    editor.receive({"infer": True})
    assert list(editor.value.fields) == ["n"]


def test_files_are_suggested(make, buses):
    editor = make()
    (buses.parent / "build").mkdir()
    (buses.parent / "bus.png").touch()
    editor.receive({"typing": f"{buses.parent}/BU"})
    assert shown(editor)["files"] == [str(buses), f"{buses.parent}/build/"]


def test_a_step_gives_its_derived_definition_and_nothing_to_apply(make):
    flow = (
        gs.Service("derived").input(gs.inputs.Frame(pd.DataFrame({"n": [2]}))).calculate({"m": "n * 2"}, name="twice")
    )
    content = shown(make(flow))
    assert (content["draft"]["owner"], content["canApply"]) == ("step:twice", False)
    assert content["rows"]["rows"] == [["2", "4"]]


def test_apply_changes_a_stored_input(make, buses, service):
    editor = make(service.input(gs.inputs.File(buses)))
    change(editor, "speed", type="double", nulls="off")
    editor.receive({"apply": True})
    assert service["buses"].preview()["speed"].tolist() == [12, pd.NA]
    assert service.status == "new"


def test_apply_refuses_a_format_that_is_wrong(make, buses):
    service = gs.Service("formatted")
    editor = make(service.input(gs.inputs.File(buses, format=gs.formats.Csv(delimiter=","))))
    editor.receive({"format": {"type": "csv", "delimiter": "ab"}})
    editor.receive({"apply": True})
    assert "one character" in shown(editor)["refusal"]
    assert service.description["buses"].element.format.delimiter == ","


def test_apply_changes_a_running_live_input(make):
    service, stream = gs.Service("live definition"), streamz.Stream()
    feed = service.input(gs.inputs.Streamz(stream), name="feed")
    kept = feed.output(gs.outputs.Memory(last=10))
    editor = make(feed)
    assert shown(editor)["sample"]["label"] == "feed has received nothing yet"
    service.start()
    try:
        stream.emit({"id": "A", "n": "7"})
        service.flush()
        editor.receive({"reload": True})
        change(editor, "n", type="long")
        editor.receive({"apply": True})
        until(lambda: not shown(editor)["applying"])
        assert shown(editor)["refusal"] == ""
        stream.emit({"id": "A", "n": "8"})
        service.flush()
        assert kept.to_pandas()["n"].tolist()[-1] == 8
    finally:
        service.stop()


def test_an_error_from_on_apply_shows(make, buses):
    def refuse(definition):
        raise gs.Error(f"not {definition.name}.")

    editor = make(buses, on_apply=refuse)
    editor.receive({"apply": True})
    assert shown(editor)["refusal"] == "Could not apply: not buses."


def test_apply_says_what_it_breaks_downstream(make, buses):
    fixes = gs.Service("downstream").input(gs.inputs.File(buses))
    fixes.filter("speed is None", name="some").output(gs.outputs.Memory())
    editor = make(fixes)
    editor.value = gs.Definition(fields={"id": "string"})
    editor.receive({"apply": True})
    assert "some: there is no field 'speed'" in shown(editor)["refusal"]


def test_it_infers_from_a_live_feed():
    with tcp_server(lambda connection: connection.sendall(b"".join(map(line, range(100))))) as port:
        editor = gw.DefinitionEditor(gs.inputs.Tcp(port=port, mode="client"))
    editor.close()
    assert (editor.value.track_id, editor.value["t"].type, editor.value.geometry.x) == ("id", "date", "x")


def test_a_time_of_day_and_a_guarded_code_outlast_an_edit(make, tmp_path):
    (tmp_path / "a.csv").write_text("date,time,squawk\n2025-04-03,10:30:00,7000\n")
    editor = make(tmp_path / "a.csv")
    change(editor, "time", name="clock", column="time")
    assert (editor.value["date"].time_of_day, editor.value["squawk"].leading_zeros) == ("time", False)
    assert "2025-04-03 10:30:00" in str(shown(editor))


def test_a_member_takes_a_role_and_goes_on_reading_its_key_under_a_new_name(make, tmp_path):
    (path := tmp_path / "a.jsonl").write_text('{"id": "a", "at": {"e": 4.5, "n": 52.5}, "legs": [{"km": 2}]}\n')
    editor = make(path)

    def change(form):
        east, north = row(form, "at")["members"]
        east |= {"name": "east", "column": "e"}
        row(form, "legs")["members"][0] |= {"name": "length", "column": "km"}
        form |= {"geometry": "xy", "x": east["id"], "y": north["id"]}

    edit(editor, change)
    assert (editor.value.geometry_fields, shown(editor)["problems"]) == (("at.east", "at.n"), {})
    assert shown(editor)["rows"]["rows"][0][1].startswith("east: 4.5")
    (event,) = gs.Service("nested").input(gs.inputs.File(path), editor.value).preview().to_dict("records")
    assert (event["at"], event["at.east"], event["legs"]) == ({"east": 4.5, "n": 52.5}, 4.5, [{"length": 2}])
    editor.value = before = editor.value
    assert ([field["name"] for field in shown(editor)["draft"]["fields"]], editor.value) == (
        ["id", "at", "legs"],
        before,
    )


@pytest.mark.parametrize("codes", ["-99,9", "-99,9, 511", '"-99,9",511', "511; -99,9"])
def test_a_null_code_with_a_decimal_comma_is_one_code(make, tmp_path, codes):
    (path := tmp_path / "a.csv").write_text("id;depth\na;9\nb;-99,9\nc;1,5\n")
    editor = make(path)
    edit(editor, lambda form: row(form, "depth").update(nulls=codes))
    assert [depth for _, depth in shown(editor)["rows"]["rows"]] == ["9", "", "1.5"]
    editor.value = before = editor.value
    assert editor.value == before


def test_a_change_of_encoding_keeps_the_formats_other_options(make, buses):
    editor = make(buses, format=gs.formats.Csv(header=False, columns=list("abcde")))
    editor.receive({"format": shown(editor)["sample"]["format"] | {"encoding": "cp1252"}})
    assert (editor.format.header, editor.format.encoding) == (False, "cp1252")
