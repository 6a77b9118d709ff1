"""What an import writes and reports, and what it refuses to."""

import shutil
import subprocess
import sys

import pandas as pd
import pytest

import geostreamz as gs
from tests.scenes import until
from tests.tools.importers.geoevent.exports import (
    definition,
    document,
    export,
    imported,
    outcome,
    processor,
    rewritten,
    source,
    tag,
    target,
)

pytestmark = pytest.mark.usefixtures("folder")


def everything(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def command(*arguments):
    return subprocess.run([sys.executable, "-m", "geostreamz", *arguments], capture_output=True, text=True, check=False)


@pytest.mark.slow
def test_the_samples_alerts_find_each_arrival(folder):
    report = gs.import_geoevent(gs.sample.GEOEVENT_EXPORT, "out")
    shutil.copy(gs.sample.AIS, "out/input/harbor-alerts")
    ships, arrivals = pd.read_csv(gs.sample.AIS), 0
    for west, south, east, north in ((-74.0089, 40.699, -74.0005, 40.7052), (-74.0765, 40.6405, -74.059, 40.6525)):
        inside = ships["LON"].between(west, east) & ships["LAT"].between(south, north)
        arrivals += (inside & ~inside.groupby(ships["MMSI"]).shift(fill_value=False)).sum()
    service = gs.Service.load(report.services["harbor-alerts"])
    service.start()
    try:
        until(lambda: service.stats().loc["Arrives", "in"] == len(ships))
    finally:
        service.stop()
    assert sum(len(pd.read_json(path)) for path in folder.glob("out/output/harbor-alerts/arrivals-*")) == arrivals > 0
    assert gs.Definition.from_json((folder / "out/definitions/Tide.json").read_text()) == report.definitions["Tide"]


@pytest.mark.slow
def test_the_command_reports_and_check_stops_at_the_custom_processor(folder):
    done = command("import", str(gs.sample.GEOEVENT_EXPORT), "--out", "out")
    assert (done.returncode, done.stdout) == (0, (folder / "out/report.txt").read_text(encoding="utf-8"))
    assert "arrival-times.yaml fails check at Estimate-arrival" in done.stdout
    checked = command("check", "out/harbor-alerts.yaml", "out/arrival-times.yaml")
    assert checked.returncode == 1
    assert "harbor-alerts is valid" in checked.stdout
    assert "step Estimate-arrival: it was not converted: it is a custom processor" in checked.stderr


def test_a_service_checks_once_its_unconverted_entry_is_replaced():
    path = gs.import_geoevent(gs.sample.GEOEVENT_EXPORT, "out").services["arrival-times"]
    written = document(path)
    entry = written["steps"]["Estimate-arrival"]
    del entry["unconverted"]
    with pytest.raises(gs.Error, match="step Estimate-arrival: say what it is"):
        rewritten(path, written)
    entry |= {"type": "calculate", "fields": {"minutes": "60 / SOG"}}
    assert rewritten(path, written).check() == []


def test_nothing_is_replaced_unasked(folder):
    gs.import_geoevent(gs.sample.GEOEVENT_EXPORT, "out")
    first = everything(folder)
    gs.import_geoevent(gs.sample.GEOEVENT_EXPORT, "out")
    assert everything(folder) == first
    (folder / "out/arrival-times.yaml").write_text("mine")
    (folder / "out/harbor-alerts.yaml").unlink()
    before = everything(folder)
    with pytest.raises(gs.Error, match=r"would replace .*arrival-times\.yaml, so nothing was written"):
        gs.import_geoevent(gs.sample.GEOEVENT_EXPORT, "out")
    assert everything(folder) == before
    gs.import_geoevent(gs.sample.GEOEVENT_EXPORT, "out", overwrite=True)
    assert everything(folder) == first
    gs.import_geoevent(export(), "out")
    assert first.items() <= everything(folder).items()
    assert "cars.yaml passes check" in (folder / "out/report-2.txt").read_text()


def test_a_link_does_not_lead_out_of_the_folder(folder):
    (folder / "out").mkdir()
    (folder / "elsewhere").mkdir()
    (folder / "out/definitions").symlink_to(folder / "elsewhere")
    with pytest.raises(gs.Error, match="leads out of the folder"):
        imported()
    assert not list((folder / "elsewhere").iterdir())


@pytest.mark.parametrize(
    "name", ["../../up", "/tmp/x", "C:\\x", "${HOME}", "~", "CON", "<b>x</b>\n: [", "é" * 300, "𐐀" * 300], ids=range(9)
)
def test_names_stay_text_and_stay_in_the_folder(folder, name):
    files = {f"output{part}": name for part in ("FolderDataStore", "Directory", "BaseFileName", "FileExtension")}
    report = imported(
        name=name,
        input=source("File", adapting={"ExistingGeoEventDefinitionName": name}, inputDirectory=name),
        output=target("File", **files),
        definitions=[definition(name, "a:String")],
    )
    assert report.problems == {}
    (path,) = report.services.values()
    assert path.parent == folder / "out"
    written = document(path)
    for entry in (written["inputs"]["input"], written["outputs"]["output"]):
        assert (path.parent / entry["path"]).resolve().is_relative_to(path.parent)
        assert "$" not in entry["path"]
    assert sorted(each.name for each in folder.iterdir()) == ["export.xml", "out"]
    assert "<b>" not in report._repr_html_()


def test_secrets_become_variables(folder):
    poll = source(
        "HTTP",
        mode="CLIENT",
        frequency=5,
        httpMethod="POST",
        clientURL="https://me:hush1@feed.invalid/v1/hush2aaaaaaaaaaaaaaaa/${HOME}?apikey=hush3&area=north#hush4",
        clientParameters="token:hush5,kind:bus",
        headers="Accept:text/plain, X-Custom:hush6",
        clientPostBody='{"p": "hush7"}',
        proxyPassword="hush8",
    )
    layer = target("FeatureService", "JSON", datastore="gis", serviceName="Cars", layerIndex=0, append="true")
    server = tag("arcgisServerConnection", name="gis", url="https://gis.invalid/arcgis/", token="hush9")
    custom = processor("Mine", "org.example", password="hush0")
    for nodes in ((), (custom,)):
        report = imported(*nodes, input=poll, output=layer, arcgisServerConnections=[server])
        assert b"hush" not in b"".join(everything(folder / "out").values())
        assert "hush" not in report._repr_html_()
        assert bool(report.problems) == bool(nodes)
    written = document(report.services["cars"])
    assert written["inputs"]["input"]["url"] == (
        "https://${GEOEVENT_INPUT_LOGIN}@feed.invalid/v1/${GEOEVENT_INPUT_PATH_PART_2}/%24%7BHOME%7D"
        "?apikey=${GEOEVENT_INPUT_APIKEY}&area=north&token=${GEOEVENT_INPUT_TOKEN}&kind=bus"
    )
    assert written["outputs"]["output"]["token"] == "${GEOEVENT_GIS_TOKEN}"
    assert len(report.variables) == 7
    assert all(name in str(report) for name in report.variables)
    assert "not carried over: proxyPassword" in outcome(report, "input").why


@pytest.mark.parametrize(
    ("flow", "name", "why"),
    [
        ([("input", "n0"), ("n0", "n0"), ("n0", "output")], "n0", "circle"),
        ([("input", "output")], "n0", "Nothing is connected"),
        ([("input", "n0"), ("n0", "lost"), ("n0", "output")], "lost", "does not hold it"),
    ],
)
def test_a_broken_flow_is_reported_at_its_element(flow, name, why):
    report = imported(processor("NoOperation"), flow=flow)
    assert why in outcome(report, name).why
    assert f"{name}: it was not converted" in report.problems["cars"]


def test_a_bad_definition_costs_only_what_needs_it():
    report = imported(definitions=[definition("Car", "a:Blob"), definition("Bus", "a:Boolean:TRACK_ID")])
    assert "not a field type" in outcome(report, "Car").why
    assert "no usable definition 'Car'" in outcome(report, "input").why
    assert report.definitions["Bus"]["a"].tags == ("TRACK_ID",)


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("", "is empty"),
        ("<gpx/>", "no GeoEvent export"),
        ("<template><a>", "not valid XML"),
        ("<!DOCTYPE t><template/>", "DOCTYPE"),
    ],
)
def test_what_is_no_export_writes_nothing(folder, text, why):
    (folder / "export.xml").write_text(text)
    with pytest.raises(gs.Error, match=why):
        gs.import_geoevent("export.xml", "out")
    assert not (folder / "out").exists()
