import sys
from pathlib import Path
from typing import Literal

import pandas as pd
import pytest
import shapely

import geostreamz as gs
from tests.scenes import FIX, OUTSIDE, boxes, fix, live, stored

FIXES = "id,t,x,y,n\n007,2024-01-01T00:00:00Z,0.5,0.5,511\n007,2024-01-01T00:00:10Z,9,0.5,90\n"
SERVICE = """
version: 1
name: from a file
definitions:
  fix:
    fields: {id: string, t: {type: date, timezone: UTC}, x: double, y: double, n: {type: double, nulls: [511]}}
    track_id: id
    time: t
    geometry: {x: x, y: y, crs: "EPSG:4326"}
geofences:
  zones: {path: zones.geojson, name: name}
inputs:
  ships: {type: file, path: fixes.csv, definition: fix}
steps:
  tagged: {type: geotag, from: turned, fences: zones, into: NO}
  known: {type: filter, from: ships, where: "n >= 0"}
  turned: {type: calculate, from: known, fields: {astern: "(n + 180) % 360", on: 1}}
  crossings: {type: geofence, from: [ships], fences: zones}
outputs:
  log: {type: file, from: crossings, path: crossings.csv}
  tags: {type: file, from: tagged, path: tags.jsonl}
"""


@pytest.fixture
def home(folder):
    home = folder / "home"
    home.mkdir()
    (home / "fixes.csv").write_text(FIXES)
    boxes(H=0).save(home / "zones.geojson")
    return home


def load(home, text=SERVICE):
    (home / "service.yaml").write_text(text)
    return gs.Service.load("home/service.yaml")


def test_paths_start_at_the_file_and_steps_may_stand_in_any_order(home):
    load(home).run()
    assert pd.read_csv(home / "crossings.csv")["transition"].tolist() == ["enter", "exit"]
    assert pd.read_json(home / "tags.jsonl", lines=True)[["astern", "on", "NO"]].to_numpy().tolist() == [[270, 1, []]]


def test_fields_are_inferred_when_left_out(home):
    service = load(home, "\n".join(line for line in SERVICE.splitlines() if "fields: {id" not in line))
    definition = service["ships"].definition
    assert (definition["id"].type, definition.time, definition.owner) == ("string", "t", "input:fix")


def test_variables_are_read_in_paths_only_and_never_saved(home, monkeypatch):
    text = SERVICE.replace("crossings.csv", '"${TARGET}/c.csv"').replace(", on: 1", ", on: \"'${TARGET}'\"")
    service = load(home, text)
    with pytest.raises(gs.Error, match="the environment variable TARGET is not set"):
        service.start()
    monkeypatch.setenv("TARGET", "elsewhere")
    service.run()
    assert (home / "elsewhere" / "c.csv").exists()
    assert "${TARGET}" in (home / "tags.jsonl").read_text()
    service.save(home / "saved.yaml")
    assert "elsewhere" not in (home / "saved.yaml").read_text()


def test_loading_and_checking_run_no_code(home):
    (home / "loud_module.py").write_text("def twice(frame):\n    return frame['n'] * 2\n")
    step = "  own: {type: apply, from: ships, function: 'loud_module:twice', adds: {m: double}}\noutputs:\n"
    service = load(home, SERVICE.replace("outputs:\n", step + "  doubled: {type: file, from: own, path: m.csv}\n"))
    assert service.check() == []
    assert "loud_module" not in sys.modules
    assert not (home / "m.csv.partial").exists()
    service.run()
    assert pd.read_csv(home / "m.csv")["m"][1] == 180


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version: 1", "version: 2", "it has version 2"),
        ("outputs:", "output:", "no section 'output'. Did you mean 'outputs'"),
        ("fixes.csv", "fixs.csv", "input ships: there is no file .*fixs.csv"),
        ("fixes.csv", "ftp://example.invalid/a.csv", "not a local file"),
        ("zones.geojson", "/vsicurl/a.geojson", "geofences zones: .*not a local file"),
        ("type: filter", "type: filtr", "step known: there is no step of the type 'filtr'. Did you mean 'filter'"),
        ("type: filter, ", "", "step known: say what it is with 'type'"),
        ("where:", "were:", "step known: there is no option 'were'. Did you mean 'where'"),
        ("n >= 0", "nn >= 0", "step known: .*Did you mean 'n'"),
        ("n >= 0", "n >=", "step known: "),
        ("from: known", "from: knwn", "step turned: from: there is no element called 'knwn'. Did you mean 'known'"),
        ("from: known", "from: known.oops", "known has no port 'oops'"),
        ("from: known", "from: log", "log is an output"),
        ("from: known, ", "", "step turned: say what it reads with 'from'"),
        ("from: ships, where", "from: tagged, where", "in a circle"),
        ("definition: fix", "definition: fx", "no definition called 'fx'. Did you mean 'fix'"),
        ("fences: zones, into", "fences: zone, into", "no geofences called 'zone'"),
        ("EPSG:4326", "EPSG:43266", "definition fix: geometry: crs: 'EPSG:43266' is not a known CRS"),
        ("id: string", "id: text", "definition fix: fields.id.type: 'text' is not a field type"),
        ("id: string", "id: string, speed: double", "input ships: .*speed"),
        ("  log:", "  known:", "'known' is the name of two elements"),
        ("  log:", "  tags:", r"line \d+: this is not valid YAML"),
        ("inputs:\n", "inputs: [\n", r"line \d+: this is not valid YAML"),
        ("name: from a file", "name: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("name: from a file", "name: " + "[" * 3000 + "]" * 3000, "nested more than"),
        ("name: from a file", "name: &a [*a]", "nested more than"),
        (
            SERVICE,
            "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(35)),
            "100,000 values",
        ),
        (SERVICE, "", "it is empty"),
        (SERVICE, "#" * 2_000_000, "too large"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_gives_one_message_that_names_the_file(home, old, new, message):
    with pytest.raises(gs.Error, match=f"^service.yaml: .*{message}"):
        load(home, SERVICE.replace(old, new))


def test_save_and_load_give_the_same_rows_and_the_folder_can_move(service, home, folder, monkeypatch):
    monkeypatch.chdir(home)
    monkeypatch.syspath_prepend(home)
    Path("saved_functions.py").write_text("def half(record):\n    return record['x'] / 2\n")
    from saved_functions import half

    drawn = gs.Geofences({"drawn": shapely.box(0, 0, 1, 1)})
    drawn.add_circle("round", OUTSIDE, 0.5, 500, category="circles")
    source = gs.inputs.File("fixes.csv", format=gs.formats.Csv(delimiter=","), max_ahead="1h")
    ships = service.input(source, gs.Definition.infer("fixes.csv", track_id="id", time="t", x="x", y="y"))
    named = ships.enrich(pd.DataFrame({"id": ["007"], "owner": ["Ada"], "tons": [2**60 + 1]}), key="id")
    tagged = named.geotag(gs.Geofences.read("zones.geojson"), choose="first").apply(
        half, adds={"half": "double"}, per="record"
    )
    merged = tagged.merge(ships.map_fields({"n": "None"}, to=ships.definition.copy(name="other")))
    merged.geofence(drawn, expire_after="90min").project(3857).drop("n").output(gs.outputs.File("out.csv"))
    ships.rejects.output(gs.outputs.File("rejects.csv"))
    service.run()
    expected = Path("out.csv").read_text()
    Path("out.csv").unlink()
    service.save("saved.yaml")

    monkeypatch.chdir(folder)
    moved = home.rename(folder / "moved")
    loaded = gs.Service.load(moved / "saved.yaml")
    assert loaded.run().index.sort_values().tolist() == sorted(service.description)
    assert (moved / "out.csv").read_text() == expected
    assert expected.count("\n") == 4
    loaded.save(moved / "again.yaml")
    assert gs.Service.load(moved / "again.yaml").description.keys() == loaded.description.keys()


def test_edited_fences_are_saved_as_edited(service, home):
    zones = gs.Geofences.read(home / "zones.geojson")
    zones.add("J", shapely.box(8, 0, 10, 1))
    service.input(gs.inputs.File(home / "fixes.csv"), FIX).geofence(zones, name="fence").output(gs.outputs.Memory())
    service.save("service.yaml")
    assert gs.Service.load("service.yaml")["fence"].preview()["fence"].tolist() == ["H", "H", "J"]
    assert len(gs.Geofences.read(home / "zones.geojson")) == 1


def test_save_names_the_element_that_it_cannot_save_and_writes_nothing(home, folder):
    class Own(gs.steps.Filter):
        type: Literal["own"] = "own"

    def fails(build, message):
        service = gs.Service("unsaveable")
        build(service, service.input(gs.inputs.File(home / "fixes.csv"), FIX).geotag(boxes(H=0))).output(
            gs.outputs.Memory(last=1)
        )
        with pytest.raises(gs.Error, match=message):
            service.save("service.yaml")
        assert list(folder.iterdir()) == [home]

    fails(
        lambda _, flow: flow.apply(eval("lambda frame: 1"), adds={"m": "long"}, name="own"),
        "step own cannot be saved.*lambda",
    )
    fails(lambda _, flow: flow.step(Own("n > 0"), name="own"), "step own cannot be saved.*entry point")
    fails(lambda service, _: stored(service, [fix(0)]), "input frame cannot be saved.*DataFrame")
    fails(lambda service, _: live(service)[1], "input stream cannot be saved.*Stream")


PLUG_IN = """
from typing import Literal
from pydantic import SecretStr
import geostreamz as gs

class Signed(gs.steps.Filter):
    type: Literal["signed"] = "signed"
    token: SecretStr
"""


def test_a_plug_in_loads_by_entry_point_and_a_literal_secret_is_never_saved(service, home, monkeypatch):
    (home / "signed_step.py").write_text(PLUG_IN)
    (home / "signed-1.dist-info").mkdir()
    (home / "signed-1.dist-info" / "METADATA").write_text("Metadata-Version: 2.1\nName: signed\nVersion: 1\n")
    (home / "signed-1.dist-info" / "entry_points.txt").write_text("[geostreamz.steps]\nsigned = signed_step:Signed\n")
    monkeypatch.syspath_prepend(home)
    load(home, SERVICE.replace("type: filter", "type: signed, token: '${TOKEN}'")).save("named.yaml")
    assert "${TOKEN}" in Path("named.yaml").read_text()
    with pytest.raises(gs.Error, match="step known cannot be saved: token: it is a secret") as error:
        load(home, SERVICE.replace("type: filter", "type: signed, token: hunter2")).save("literal.yaml")
    assert "hunter2" not in str(error.value)
