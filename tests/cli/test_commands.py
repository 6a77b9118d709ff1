import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from ruamel.yaml import YAML

import geostreamz as gs
from geostreamz.cli import tutorials
from tests.scenes import boxes, until

COMMAND = [sys.executable, "-m", "geostreamz"]
FIXES = """id,time,lon,lat
a,2024-01-01T00:00:00,0.5,0.5
a,2024-01-01T00:00:01,[bold]fast,0.5
a,2024-01-02T00:00:00,9,0.5
"""
SERVICE = """
name: small
definitions:
  fix:
    fields: {id: string, time: date, lon: double, lat: double}
    track_id: id
    time: time
    geometry: {x: lon, y: lat}
geofences:
  zones: {path: zones.geojson}
inputs:
  fixes: {type: file, path: fixes.csv, definition: fix}
steps:
  crossings: {type: geofence, from: fixes, fences: zones}
outputs:
  log: {type: file, from: crossings, path: log.csv}
"""


@pytest.fixture(autouse=True)
def files(folder):
    Path("fixes.csv").write_text(FIXES)
    Path("service.yaml").write_text(SERVICE)
    boxes(H=0).save("zones.geojson")


def geostreamz(*arguments):
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=120)
    assert "Traceback" not in done.stderr
    return done


@pytest.mark.server
@pytest.mark.long
def test_run_on_workers_writes_the_same():
    geostreamz("run", "service.yaml")
    alone = Path("log.csv").read_text()
    Path("log.csv").unlink()
    assert geostreamz("run", "service.yaml", "--workers", 1).returncode == 0
    assert Path("log.csv").read_text() == alone
    assert "or a range such as" in geostreamz("run", "service.yaml", "--workers", "many").stderr


@pytest.mark.slow
def test_run_on_a_schedule_goes_on_until_it_is_stopped():
    with subprocess.Popen([*COMMAND, "run", "service.yaml", "--every", "200ms"], stderr=subprocess.DEVNULL) as process:
        for _ in range(2):
            until(Path("log.csv").exists, 60)
            Path("log.csv").unlink()
        process.terminate()
    assert process.returncode == 0


@pytest.mark.slow
def test_run_writes_outputs_counts_and_the_first_rejects():
    done = geostreamz("run", "service.yaml", "--batch-rows", 1, "--stats", "stats.json")
    assert done.returncode == 0
    assert pd.read_csv("log.csv")["transition"].tolist() == ["enter", "exit"]
    stats = json.loads(Path("stats.json").read_text())
    assert stats["fixes"] == {"in": 3, "accepted": 2, "filtered": 0, "late": 0, "rejected": 1, "out": 2}
    assert list(stats) == ["fixes", "crossings", "log"]
    assert ["fixes", "file", "3", "2", "0", "0", "1", "2"] in [line.split()[:8] for line in done.stdout.splitlines()]
    assert "record 2: lon: '[bold]fast'" in done.stderr


@pytest.mark.slow
def test_run_fails_when_every_record_is_rejected():
    Path("fixes.csv").write_text("id,time,lon,lat\na,2024-01-01T00:00:00,0.5,101.4\n")
    done = geostreamz("run", "service.yaml")
    assert (done.returncode, Path("log.csv").exists()) == (1, False)
    assert "rejected every record" in done.stderr


@pytest.mark.slow
@pytest.mark.long
def test_several_services_run_together_unless_they_share_a_file():
    Path("other.yaml").write_text(SERVICE.replace("small", "other"))
    assert "writes" in geostreamz("run", "service.yaml", "other.yaml").stderr
    Path("other.yaml").write_text(SERVICE.replace("small", "other").replace("log.csv", "other.csv"))
    assert geostreamz("run", "service.yaml", "other.yaml", "--stats", "stats.json").returncode == 0
    assert Path("log.csv").read_text() == Path("other.csv").read_text()
    assert json.loads(Path("stats.json").read_text())["other.log"]["out"] == 2


@pytest.mark.slow
def test_the_log_of_a_run_that_a_kernel_starts_has_no_progress_bar():
    Path("service.yaml").write_text(SERVICE)
    environment = {**os.environ, "FORCE_COLOR": "1", "TERM": "xterm-color"}
    log = subprocess.run([*COMMAND, "run", "service.yaml"], env=environment, capture_output=True, check=True).stderr
    assert b"[?25l" not in log


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="Windows has no SIGTERM")
def test_sigterm_drains_and_a_terminal_shows_progress():
    Path("service.yaml").write_text(SERVICE.replace("definition: fix}", "definition: fix, speed: 1}"))
    environment = {**os.environ, "TTY_COMPATIBLE": "1", "TERM": "xterm"}
    with Path("screen").open("wb") as screen:
        process = subprocess.Popen(
            [*COMMAND, "run", "service.yaml", "--stats", "stats.json"], stderr=screen, env=environment
        )
    try:
        until(lambda: b"2 records" in Path("screen").read_bytes())
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 0
    finally:
        process.kill()
    assert b"%" in Path("screen").read_bytes()
    assert len(pd.read_csv("log.csv.partial")) == json.loads(Path("stats.json").read_text())["log"]["out"] == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "missing.yaml"], "there is no file"),
        (["run", "service.yaml", "--stats", "fixes.csv"], "--stats would overwrite"),
        (["run", "service.yaml", "--stats", "zones.geojson"], "--stats would overwrite"),
        (["run", "service.yaml", "--stats", "service.yaml"], "--stats would overwrite"),
        (["check", "fixes.csv"], "should hold lines of 'key: value'"),
        (["infer", "fixes.csv", "--time", "tim"], "Did you mean 'time'"),
    ],
)
@pytest.mark.sweep(3)
def test_a_mistake_gives_one_line(arguments, message):
    done = geostreamz(*arguments)
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert message in line


@pytest.mark.slow
def test_check_warns_and_writes_nothing(folder):
    step = "  near: {type: filter, from: fixes, where: lon < 1}\n  crossings: {type: geofence, from: near"
    Path("service.yaml").write_text(SERVICE.replace("  crossings: {type: geofence, from: fixes", step))
    before = set(folder.iterdir())
    done = geostreamz("check", "service.yaml")
    assert (done.returncode, set(folder.iterdir())) == (0, before)
    assert "hides exits" in done.stderr


@pytest.mark.slow
def test_infer_prints_a_definition_that_a_service_file_takes():
    (plain,) = YAML(typ="safe").load(geostreamz("infer", gs.sample.AIS).stdout)["definitions"].values()
    definition = gs.Definition(**plain)
    assert (definition.track_id, definition.time, definition.geometry_fields) == (
        "MMSI",
        "BaseDateTime",
        ("LON", "LAT"),
    )


@pytest.mark.slow
def test_infer_takes_format_options_and_prints_those_that_it_found(folder):
    (folder / "sites.dat").write_bytes("Málaga|4.5|52.5\n".encode("cp1252"))
    done = geostreamz("infer", "sites.dat", "--format", "{type: csv, columns: [name, lon, lat]}")
    (folder / "sites.yaml").write_text(
        f"version: 1\n{done.stdout}outputs: {{out: {{type: file, from: sites, path: out.csv}}}}"
    )
    assert "encoding: cp1252" in done.stdout
    gs.Service.load("sites.yaml").run()
    assert (folder / "out.csv").read_text("utf-8") == "name,lon,lat\nMálaga,4.5,52.5\n"


@pytest.mark.slow
def test_the_headless_demo_prints_the_counts_and_leaves_no_files(folder):
    before = set(folder.iterdir())
    done = geostreamz("demo", "--headless")
    assert (done.returncode, set(folder.iterdir())) == (0, before)
    assert ["ships", "file", "8,689"] in [line.split()[:3] for line in done.stdout.splitlines()]


def test_copying_the_tutorials_keeps_edits(folder):
    first = tutorials.copy_to(folder / "tutorials")
    assert json.loads(first.read_text())["cells"]
    first.write_text("my edits")
    assert tutorials.copy_to(folder / "tutorials").read_text() == "my edits"


@pytest.mark.slow
def test_python_closes_the_files_of_a_running_service_when_it_exits():
    code = (
        "import geostreamz as gs, streamz; stream = streamz.Stream(); service = gs.Service('s');"
        "service.input(gs.inputs.Streamz(stream)).output(gs.outputs.File('log.parquet'));"
        "service.start(); stream.emit({'n': 1})"
    )
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)
    assert pd.read_parquet(next(Path().glob("log-*.parquet")))["n"].tolist() == [1]
