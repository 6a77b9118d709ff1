"""A driver, a scheduler and workers in network namespaces of their own, of which one is cut off for a while."""

import contextlib
import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import distributed
import pandas as pd
import pytest

import geostreamz as gs
from geostreamz.cluster.driver import assignment
from tests.cluster.clusters import as_archive, assert_same, by_track, harbour, outcome, pipelines
from tests.scenes import FIX, real_week, until

HOSTS = {"scheduler": "10.99.0.2", "first": "10.99.0.3", "second": "10.99.0.4"}
SCHEDULER = f"tcp://{HOSTS['scheduler']}:8786"


def ip(*commands):
    for command in commands:
        subprocess.run(["ip", *command.split()], check=True)


@pytest.fixture
def namespaces():
    """A function that starts Python on a host. The driver's has the bridge, and none has a route to anything else."""
    prefix = f"geostreamz-{uuid.uuid4().hex[:8]}"
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", f"{prefix}-driver"], check=False).returncode:
        pytest.skip("network namespaces need iproute2, and root")
    with contextlib.ExitStack() as exits:
        exits.callback(ip, f"netns delete {prefix}-driver")
        driver = f"-n {prefix}-driver"
        ip(f"{driver} link add hub type bridge", f"{driver} address add 10.99.0.1/24 dev hub")
        ip(f"{driver} link set hub up", f"{driver} link set lo up")
        for name, address in HOSTS.items():
            ip(f"netns add {prefix}-{name}")
            exits.callback(ip, f"netns delete {prefix}-{name}")
            host = f"-n {prefix}-{name}"
            ip(f"{driver} link add {name} type veth peer name wire netns {prefix}-{name}")
            ip(f"{driver} link set {name} master hub up", f"{host} address add {address}/24 dev wire")
            ip(f"{host} link set wire up", f"{host} link set lo up")

        def start(host, *arguments, **options):
            paths = os.pathsep.join([str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH", "")])
            command = ["ip", "netns", "exec", f"{prefix}-{host}", sys.executable, "-m", *map(str, arguments)]
            process = exits.enter_context(subprocess.Popen(command, env=os.environ | {"PYTHONPATH": paths}, **options))
            exits.callback(process.kill)
            return process

        yield start


@pytest.mark.server
def test_a_worker_that_is_cut_off_for_a_while(namespaces, real_data):
    for host, address in HOSTS.items():
        program = ["dask_scheduler"] if host == "scheduler" else ["dask_worker", SCHEDULER, "--no-nanny"]
        options = ["--host", address, "--no-dashboard", "--dashboard-address", f"{address}:0"]
        namespaces(host, f"distributed.cli.{program[0]}", *program[1:], *options, stderr=subprocess.DEVNULL)
    driver = namespaces("driver", "tests.cluster.test_networks", real_data, stderr=subprocess.PIPE, text=True)
    errors = driver.communicate(timeout=280)[1]
    assert driver.returncode == 0, errors


def drive(real_data):
    """In the driver's namespace: run the real week, with the second worker's cable pulled for a part of it."""
    events, assignment.SECONDS_OF_SILENCE = real_week(real_data), 4
    source, fences = as_archive(events, Path("archive")), gs.Geofences.read(gs.sample.ZONES)

    def build(name, **options):
        service, outputs = harbour(name, source, fences, **options)
        service.input(source, FIX, name="again").motion(name="kept").output(gs.outputs.History(name), name="past")
        return service, outputs

    here, outputs = build("here")
    here.run()
    expected, (service, outputs) = outcome(here, outputs), build("there", batch_rows=250)
    with distributed.Client(SCHEDULER, timeout=60) as client:
        client.wait_for_workers(2, timeout=120)
        service.start(cluster=SCHEDULER)
        until(lambda: service.stats().loc["past", "in"], 90)
        ip("link set second down")
        until(lambda: len(service.workers()) == 1)
        taken = service.stats().loc["ships", "in"]
        until(lambda: service.stats().loc["ships", "in"] > taken + 10_000, 60)
        service.pause()
        assert service.stats().loc["ships", "in"] < len(events)
        ip("link set second up")
        until(lambda: len(service.workers()) == 2, 90)
        service.resume()
        assert service.wait(120)
        until(lambda: not any(pipelines(client)), 90)
    assert_same(outcome(service, outputs), expected)
    pd.testing.assert_frame_equal(*(by_track(gs.History(name).between()) for name in ("there", "here")))
    assert not any("the driver" in notice for notice in service.notices())


if __name__ == "__main__":
    drive(Path(sys.argv[1]))
