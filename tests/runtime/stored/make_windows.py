"""Writes the state folder of a service whose windows go to a live CSV, as the first release left it after a crash.

It was run once, by that release. Never write the archive again.
"""

import contextlib
import shutil
import tempfile
from pathlib import Path

import geostreamz as gs
from tests.scenes import FIX, boxes, fix


def start(state="windows.state", **options):
    service = gs.Service("windows", state=state)
    feed = service.input(gs.inputs.Push(), FIX, name="feed")
    feed.window("1h", key="id", stats={"kinds": "distinct(n)"}).output(gs.outputs.File("counts.csv"))
    feed.geofence(boxes(H=0), **options).output(gs.outputs.File("visits.csv"))
    service.start()
    return service


def main():
    archive = Path(__file__).with_name("format-1-windows").absolute()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        service = start()
        service.push("feed", [fix(0), fix(1, n=1), fix(3_700)])
        service.flush()
        service.stop()
        service = start()
        service.pause()
        service.push("feed", fix(3_701, n=1))
        service.stop(drain=False)
        shutil.make_archive(archive, "zip", folder)


if __name__ == "__main__":
    main()
