"""Writes a state folder and a recording as this version does, for every later one to open.

python -m tests.runtime.stored.make

Run it once for each new format. Never write an archive again that was released.
"""

import contextlib
import os
import random
import shutil
import tempfile
from pathlib import Path
from urllib.request import urlopen

import pandas as pd
import shapely

import geostreamz as gs
from geostreamz.runtime.checkpoint import coordinator
from geostreamz.storage.folder import VERSION
from tests.scenes import FIX, boxes, fix
from tests.servers import free_port

BY_THE_WALL_CLOCK = ("window", "reorder")
POSTED = pd.DataFrame([fix(n, n=n) for n in range(500)])  # enough for a journal to keep them as they came


def records(part):
    chance = random.Random(part)
    times = range(part * 30, part * 30 + 30)
    return [fix(t, chance.choice([0.5, 0.5001, 1.5, 9]), chance.choice("abc"), n=chance.randint(0, 3)) for t in times]


def describe():
    service = gs.Service("stored")
    feed = service.input(gs.inputs.Push(record="recording"), FIX, name="feed")
    pd.DataFrame({"id": ["a", "b"], "owner": ["north", "south"]}).to_csv("owners.csv", index=False)
    flows = {
        "geofence": feed.enrich("owners.csv", key="id").geofence(boxes(A=0), exit_hold="2s"),
        "incident": feed.incident("n > 1"),
        "motion": feed.motion(),
        "gap": feed.track_gap("1d"),
        "idle": feed.idle(after="5s"),
        "clean": feed.clean_tracks(max_speed="100000kn"),
        "throttle": feed.throttle("10s"),
        "distinct": feed.deduplicate(key=["id", "n"], within="20s"),
        "proximity": feed.proximity("100m"),
        "previous": feed.calculate({"before": "previous(n)"}),
        "join": feed.join(feed.filter("n == 0"), prefix="other_"),
        "window": feed.window("1h", key="id"),
        "reorder": feed.reorder("1h"),
    }
    for name, flow in flows.items():
        flow.output(gs.outputs.File(f"out/{name}.jsonl"), name=f"{name}_file")
    feed.output(gs.outputs.Webhook("${STORED_HOOK}", id_field="event"), name="hook")
    service.save("stored.yaml")


def start(cluster=None):
    service = gs.Service.load("stored.yaml", state="state")
    service.start(cluster=cluster)
    return service


def start_posted():
    service = gs.Service("posted", state="posted.state")
    source = gs.inputs.Http(port=free_port(), format={"type": "csv", "delimiter": ";"})
    service.input(source, FIX, name="feed").output(gs.outputs.File("posted.csv"))
    service.start()
    return service, f"http://127.0.0.1:{source.port}"


def fences_of(service):
    return next(each.element.fences for each in service.description.values() if each.element.type == "geofence")


def main():
    archive = Path(__file__).with_name(f"format-{VERSION}").absolute()
    coordinator.SHORTEST_SECONDS = 3600
    os.environ["STORED_HOOK"] = f"http://127.0.0.1:{free_port()}/"  # which is down
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("left").mkdir()
        with contextlib.chdir("left"):
            describe()
            service = start()
            service.push("feed", [*records(0), {"t": "never"}])
            fences_of(service).add_circle("B", 1.5, 0.5, 500)
            service.stop()
            # These are in the journal alone, as after a crash.
            service = start()
            service.push("feed", records(1))
            fences_of(service).change("A", shapely.box(0, 0, 2, 2))
            service.stop(drain=False)
            service, url = start_posted()
            service.pause()
            urlopen(url, POSTED.to_csv(sep=";", index=False).encode()).close()
            service.stop(drain=False)
        shutil.copytree("left", "gone_on")
        with contextlib.chdir("gone_on"):
            service = start()
            service.push("feed", records(2))
            service.stop()
        shutil.copytree("gone_on/out", "left/expected")
        shutil.make_archive(archive, "zip", "left")


if __name__ == "__main__":
    main()
