"""`geostreamz run --state` in a process of its own, which is killed with SIGKILL or meets a full disk."""

import contextlib
import gzip
import http.client
import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import pandas as pd
import pyogrio
import pytest
from aiohttp import web

import geostreamz as gs
from tests.scenes import fix, until
from tests.servers import free_port, web_server

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it has no SIGKILL")
FIX = {
    "fields": {"id": "string", "t": "date", "x": "double", "y": "double", "n": "long"},
    "track_id": "id",
    "time": "t",
    "geometry": {"x": "x", "y": "y"},
}
AIS = {
    "fields": {"MMSI": "string", "BaseDateTime": {"type": "date", "timezone": "UTC"}, "LAT": "double", "LON": "double"},
    "track_id": "MMSI",
    "time": "BaseDateTime",
    "geometry": {"x": "LON", "y": "LAT"},
}


class Copy:
    """A service in a folder of its own, and the process that runs it."""

    def __init__(self, folder, exits, **service):
        self.folder, self._exits = folder, exits
        folder.mkdir(exist_ok=True)
        (folder / "service.yaml").write_text(json.dumps({"version": 1, "name": "killed", **service}))

    def start(self, *more, before=(), state="state"):
        command = [*before, sys.executable, "-m", "geostreamz", "run", "service.yaml", "--state", state, *more]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        self._exits.callback(self.kill)

    def kill(self):
        self.process.kill()
        return self.process.wait()

    def end(self, *, stop=False):
        if stop:
            self.process.terminate()
        assert self.process.wait(120) == 0, self.log()

    def log(self):
        return (self.folder / "log").read_text()

    def until(self, condition):
        until(lambda: condition() or self.process.poll() is not None, 60)
        assert self.process.poll() is None, self.log()

    def checkpointed(self):
        """Return how many records the last checkpoint is past."""
        path = self.folder / "state" / "checkpoint.json"
        elements = json.loads(path.read_text())["content"]["elements"] if path.exists() else []
        return next((each["seq"] for each in elements if each["name"] == "feed"), 0)

    def files(self):
        """Gzip is flushed after each batch, so it is its text that is the same."""
        paths = (path for path in (self.folder / "out").iterdir() if path.suffix != ".gpkg")
        return {path.name: (gzip.decompress if path.suffix == ".gz" else bytes)(path.read_bytes()) for path in paths}


@pytest.fixture
def copy(tmp_path):
    with contextlib.ExitStack() as exits:
        yield lambda name, **service: Copy(tmp_path / name, exits, **service)


def replay(path, fences, speed):
    return {
        "definitions": {"ais": AIS},
        "geofences": {"zones": fences},
        "inputs": {"feed": {"type": "file", "path": str(path), "definition": "ais", "speed": speed}},
        "steps": {
            "crossings": {"type": "geofence", "from": "feed", "fences": "zones"},
            "visits": {"type": "incident", "from": "feed", "open": "inside()", "fences": "zones"},
            "gaps": {"type": "track_gap", "from": "feed", "after": "5min"},
        },
        "outputs": {
            "a": {"type": "file", "from": "crossings", "path": "out/crossings.csv"},
            "b": {"type": "file", "from": "visits", "path": "out/visits.parquet"},
            "c": {"type": "file", "from": "gaps", "path": "out/gaps.geojson"},
            "d": {"type": "file", "from": "feed", "path": "out/all.csv.gz", "roll_size": "300kB"},
            "e": {"type": "geopackage", "from": "crossings", "path": "out/crossings.gpkg"},
        },
    }


def check_replay(copy, path, fences, kills):
    times = pd.to_datetime(pd.read_csv(path)["BaseDateTime"])
    # On a busy machine, a first checkpoint may take seconds. The replay must outlast them all.
    speed = (times.max() - times.min()).total_seconds() / (kills * 6 + 10)
    calm, rough = copy("calm", **replay(path, fences, None)), copy("rough", **replay(path, fences, speed))
    calm.start()
    chance, places = random.Random(7), [0]
    for _ in range(kills):
        rough.start("--batch-rows", str(chance.choice([200, 50_000])))
        rough.until(lambda: rough.checkpointed() > places[-1])
        time.sleep(chance.uniform(0, 0.3))  # the random moment
        assert rough.kill() == -signal.SIGKILL, rough.log()
        places.append(rough.checkpointed())
    rough = copy("rough", **replay(path, fences, None))
    rough.start()
    rough.end()
    calm.end()
    assert len({place for place in places if 0 < place < len(times)}) == kills
    assert "left alone" not in rough.log()
    expected = calm.files()
    assert {name: data == expected.get(name) for name, data in rough.files().items()} == dict.fromkeys(expected, True)
    assert min(map(len, expected.values())) > 1000
    layers = [pyogrio.read_dataframe(each.folder / "out/crossings.gpkg", fid_as_index=True) for each in (calm, rough)]
    assert layers[0].equals(layers[1])
    assert len(layers[0]) == expected["crossings.csv"].count(b"\n") - 1


@pytest.mark.long
def test_twenty_kills_in_a_real_week_change_no_byte(copy, real_data):
    fences = {"path": str(real_data / "fences" / "nyc_council_districts.zip"), "name": "CounDist"}
    check_replay(copy, real_data / "tracks" / "ais_new_york_week.csv.gz", fences, 20)


@pytest.mark.slow
def test_three_kills_in_the_sample_change_no_byte(copy):
    check_replay(copy, gs.sample.AIS, {"path": str(gs.sample.ZONES), "name": "name"}, 3)


def listener(port, **outputs):
    return {
        "definitions": {"fix": FIX},
        "inputs": {"feed": {"type": "http", "port": port, "definition": "fix"}},
        "outputs": {name: {"from": "feed", **output} for name, output in outputs.items()},
    }


def post(port, numbers, seconds=30, pad="", *, lines=False):
    """Tell whether the events were acknowledged. A journal keeps an array typed, and many lines as they came."""
    texts = [json.dumps(fix(n, id=f"{n % 7}{pad}", n=n), default=str) for n in numbers]
    body = "\n".join(texts) if lines else f"[{','.join(texts)}]"
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=seconds)) as connection:
        try:
            connection.request("POST", "/", body)
            return connection.getresponse().status == 200
        except (OSError, http.client.HTTPException):
            return False


def ends_with(path, number):
    return path.exists() and path.read_text().endswith(f",{number}\n")


def written(folder):
    """Return the numbers in each output."""
    return {
        "csv": pd.read_csv(folder / "all.csv")["n"].tolist(),
        "rolled": [n for path in sorted(folder.glob("rolled-*")) for n in pd.read_json(path, lines=True)["n"]],
        "parts": [n for path in sorted(folder.glob("parts-*")) for n in pd.read_parquet(path)["n"]],
    }


FILES = {
    "csv": {"type": "file", "path": "out/all.csv"},
    "rolled": {"type": "file", "path": "out/rolled.jsonl.gz", "roll_size": "50kB"},
    "parts": {"type": "file", "path": "out/parts.parquet"},
}


@pytest.mark.slow
def test_every_acknowledged_event_comes_out_once(copy):
    port, acknowledged, unanswered, hooked, done = free_port(), [], [], {}, threading.Event()

    def send():
        first, sizes = 0, itertools.cycle([1, 10, 150])
        while not done.wait(0.02):
            numbers = range(first, first := first + next(sizes))
            if post(port, numbers, lines=len(numbers) > 10):
                acknowledged.extend(numbers)
            else:
                unanswered.append(numbers)

    async def hook(request):
        for row in await request.json():
            hooked.setdefault(row["n"], set()).add(row["uid"])
        return web.Response()

    with web_server(hook) as url:
        webhook = {"type": "webhook", "url": url, "batch": 25, "id_field": "uid"}
        layer = {"type": "geopackage", "path": "out/all.gpkg"}
        rough, chance = copy("rough", **listener(port, **FILES, hook=webhook, layer=layer)), random.Random(7)
        (sender := threading.Thread(target=send)).start()
        try:
            for kills_left in reversed(range(7)):
                before = len(acknowledged)
                rough.start()
                rough.until(lambda before=before: len(acknowledged) > before)
                time.sleep(chance.uniform(0, 0.7))  # the random moment
                if kills_left:
                    assert rough.kill() == -signal.SIGKILL, rough.log()
        finally:
            done.set()
            sender.join()
        rough.end(stop=True)
    found = written(rough.folder / "out")
    found |= {"layer": pyogrio.read_dataframe(rough.folder / "out/all.gpkg")["n"].tolist(), "hook": list(hooked)}
    once = sorted({*acknowledged, *found["csv"]})  # a post that was cut off may have been kept
    assert found == dict.fromkeys(found, once)
    cut_off = [numbers for numbers in unanswered if numbers[0] in found["csv"]]
    assert len(cut_off) <= 6  # one for each kill, and each of them whole
    assert once == sorted(itertools.chain(acknowledged, *cut_off))
    assert len(set().union(*hooked.values())) == sum(map(len, hooked.values())) == len(once)


@pytest.mark.slow
@pytest.mark.parametrize(("state", "size"), [("out/state", 8), ("state", 64)], ids=["one disk", "the outputs' disk"])
def test_a_full_disk_loses_nothing_that_was_acknowledged(copy, state, size):
    """The disk is a tmpfs that only the service's process has, and is reached from here through /proc.

    A journal on another disk goes on taking posts, all of which must fit once the ballast is gone.
    """
    mounting = ["unshare", "-rm", "sh", "-c", f'mount -t tmpfs -o size={size}m disk out && exec "$@"', "-"]
    port = free_port()
    rough = copy("rough", **listener(port, **FILES))
    (rough.folder / "out").mkdir()
    if not shutil.which("unshare") or subprocess.run([*mounting, "true"], cwd=rough.folder, check=False).returncode:
        pytest.skip("no tmpfs can be mounted here")
    rough.start(before=mounting, state=state)
    rough.until(lambda: post(port, [0]))
    with contextlib.ExitStack() as exits:
        exits.callback(os.close, held := os.open(f"/proc/{rough.process.pid}/cwd/out", os.O_RDONLY))
        disk, acknowledged, first = Path(f"/proc/self/fd/{held}"), [0], 1
        as_lines = itertools.cycle([False, True])
        (disk / "ballast").write_bytes(bytes(size * 2**20 - 1_888_608))
        while shutil.disk_usage(disk).free and post(
            port, numbers := range(first, first := first + 100), 2, "x" * 200, lines=next(as_lines)
        ):
            acknowledged += numbers
        with contextlib.suppress(OSError), (disk / "more").open("wb", buffering=0) as file:
            while file.write(bytes(4096)):
                pass
        for _ in range(2):
            acknowledged += numbers if post(port, numbers := range(first, first := first + 100), 0.5) else ()
        assert shutil.disk_usage(disk).free < 1_000_000
        (disk / "ballast").unlink()
        rough.until(lambda: post(port, [first]))
        rough.until(lambda: f",{first}\n" in (disk / "all.csv").read_text())
        rough.end(stop=True)
        found = written(disk)
    assert len(acknowledged) > 500
    # A post whose sender gave up may yet be taken, in no fixed order among the others.
    assert found["csv"] == found["rolled"] == found["parts"] == list(dict.fromkeys(found["csv"]))
    assert list(filter(set(acknowledged).__contains__, found["csv"])) == acknowledged


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["kill", "stop"])
@pytest.mark.sweep(2)
def test_alerts_outlast_a_webhooks_outage_with_a_restart_in_it(copy, ending):
    port, is_up, tries, arrived = free_port(), threading.Event(), [], []

    async def hook(request):
        (arrived if is_up.is_set() else tries).append(((await request.json())["n"], request.headers["Idempotency-Key"]))
        return web.Response(status=200 if is_up.is_set() else 503)

    with web_server(hook) as url:
        rough = copy("rough", **listener(port, csv=FILES["csv"], hook={"type": "webhook", "url": url}))
        for first, *others in ([0, 1, 2], [3, 4]):
            rough.start()
            rough.until(lambda first=first: post(port, [first]))
            assert all(post(port, [n]) for n in others)
            rough.until(partial(ends_with, rough.folder / "out/all.csv", others[-1]))
            if not first:
                rough.until(lambda: tries and rough.checkpointed() == 3)
                rough.kill() if ending == "kill" else rough.end(stop=True)
        is_up.set()
        rough.until(lambda: len(arrived) >= 5)
        rough.end(stop=True)
    assert [n for n, _ in arrived] == pd.read_csv(rough.folder / "out/all.csv")["n"].tolist() == [0, 1, 2, 3, 4]
    assert set(tries) == {arrived[0]}
    assert len({key for _, key in arrived}) == 5
