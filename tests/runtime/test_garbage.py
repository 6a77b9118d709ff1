"""A full collection passes over what was there before a live service, and only while one runs."""

import subprocess
import sys

SCRIPT = """
import gc, weakref, geostreamz as gs

class Cycle:
    def __init__(self):
        self.itself = self

def live(name):
    service = gs.Service(name, state=False)
    service.input(gs.inputs.Push(), gs.Definition(fields={"n": "long"})).output(gs.outputs.Memory(last=1))
    service.start()
    return service

older, callbacks = Cycle(), list(gc.callbacks)
watched, walked = weakref.ref(older), len(gc.get_objects())
first, second = live("first"), live("second")
del older
first.stop(), second.stop()
gc.collect()
assert watched() is None and gc.get_freeze_count() == 0 and gc.callbacks == callbacks
service = live("third")
assert len(gc.get_objects()) < walked / 10
service.stop()
"""


def test_older_objects_are_passed_over_while_a_service_runs_and_freed_after_it(tmp_path):
    ended = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=False, cwd=tmp_path)
    assert ended.returncode == 0, ended.stderr
