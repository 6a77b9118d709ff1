"""A compiled loop runs wherever the package is installed, and is ready before the first event."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import geostreamz as gs
from geostreamz.compiled import compiled

TRANSITIONS = """
import shapely, geostreamz as gs
service = gs.Service("compiling")
fields = {"id": "string", "x": "double", "y": "double"}
fixes = gs.Definition(fields=fields, track_id="id", geometry={"x": "x", "y": "y"})
flow = service.input(gs.inputs.Push(), fixes, name="in").geofence(gs.Geofences([shapely.box(0, 0, 1, 1)]))
found = flow.output(gs.outputs.Memory(last=9))
service.start()
service.push("in", [{"id": "a", "x": x, "y": 0.5} for x in (-1, 0.5, 2)])
service.stop()
print(*found.to_pandas()["transition"], gs.__file__)
"""


def launch(**variables):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", TRANSITIONS], env=os.environ | variables, **pipes)


@pytest.mark.slow
@pytest.mark.long
def test_two_processes_compile_at_once_and_say_why_they_wait_and_a_third_need_not(tmp_path):
    both = [launch(NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    printed = [process.communicate() for process in both]
    assert all(out.startswith("enter exit") for out, _ in printed), printed
    assert {said for _, said in printed} - {""} == {
        "Compiling to machine code, which takes some seconds once in a new environment.\n"
    }
    out, said = launch(NUMBA_CACHE_DIR=str(tmp_path)).communicate()
    assert (out[:10], said) == ("enter exit", "")


@pytest.mark.slow
@pytest.mark.parametrize("has_home", [True, False])
@pytest.mark.long
def test_it_runs_from_an_installation_that_cannot_keep_a_cache(tmp_path, has_home):
    # Permissions do not bind root, so a file stands wherever a folder for the cache would go.
    package = shutil.copytree(Path(gs.__file__).parent, tmp_path / "geostreamz", ignore=lambda *_: ["__pycache__"])
    for folder in [package, *filter(Path.is_dir, package.rglob("*"))]:
        (folder / "__pycache__").touch()
    home = tmp_path / "home"
    home.mkdir() if has_home else home.touch()
    places = {"PYTHONPATH": str(tmp_path), "HOME": str(home), "XDG_CACHE_HOME": str(home), "NUMBA_CACHE_DIR": ""}
    out, said = launch(**places).communicate()
    assert out == f"enter exit {package / '__init__.py'}\n"
    assert ("once in a new environment" if has_home else "NUMBA_CACHE_DIR") in said
    assert said.count("\n") == 1
    assert bool(list(tmp_path.rglob("*.nbi"))) == has_home


def test_a_loop_whose_cache_cannot_be_kept_still_runs():
    # Like a function in a read-only installation, one with no file has no place for its cache.
    double = eval("lambda number: 2 * number")
    assert compiled(double, "(i8,)")(21) == 42
    assert compiled(eval("lambda number: 3 * number"))(2) == 6


@pytest.mark.slow
def test_the_geofence_loop_is_loaded_at_the_start_and_not_before():
    script = """
import sys, shapely, geostreamz as gs
service = gs.Service("loading", state=False)
fixes = gs.Definition(fields={"id": "string", "place": "geometry"}, track_id="id", geometry="place")
zones = service.input(gs.inputs.Push(), fixes).geofence(gs.Geofences([shapely.box(0, 0, 1, 1)]))
zones.output(gs.outputs.Memory(last=1))
service.check()
assert "numba" not in sys.modules
service.start()
assert "numba" in sys.modules
service.stop()
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert ended.returncode == 0, ended.stderr
