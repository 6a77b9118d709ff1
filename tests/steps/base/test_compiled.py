"""A compiled loop runs wherever the package is installed, and is ready before the first event."""

import subprocess
import sys

import pytest

from geostreamz.compiled import compiled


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
