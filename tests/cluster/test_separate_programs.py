"""A scheduler and workers that were started as programs of their own."""

import contextlib
import os
import subprocess
import sys

import distributed
import pandas as pd
import pytest

import geostreamz as gs
from geostreamz.cluster import worker_pool
from tests.cluster.clusters import assert_same, harbour, outcome
from tests.scenes import FIX, real_week, until
from tests.servers import free_port


@contextlib.contextmanager
def dask(program, *arguments, **environment):
    command = [sys.executable, "-m", f"distributed.cli.dask_{program}", *arguments]
    command += ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    process = subprocess.Popen(command, env=os.environ | environment, stderr=subprocess.DEVNULL)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@pytest.fixture
def scheduler():
    with dask("scheduler", "--port", str(port := free_port())) as process:
        yield f"tcp://127.0.0.1:{port}", process


def wait_for_workers(address, count):
    with distributed.Client(address, timeout=60, set_as_default=False) as client:
        client.wait_for_workers(count, timeout=120)


@pytest.mark.long
def test_the_real_week_gives_the_same_rows(scheduler, real_data):
    (address, _), events, fences = scheduler, real_week(real_data), gs.Geofences.read(gs.sample.ZONES)
    with dask("worker", address, "--no-nanny"), dask("worker", address, "--no-nanny"):
        service, outputs = harbour("separate", events, fences)
        service.run()
        expected = outcome(service, outputs)
        wait_for_workers(address, 2)
        service.run(cluster=address)
    assert service.scaling()["after"].tolist() == [2]
    assert_same(outcome(service, outputs), expected)


@pytest.mark.server
@pytest.mark.long
def test_another_version_fails_the_start_and_a_lost_scheduler_ends_the_run(scheduler, service, tmp_path):
    address, process = scheduler
    service.input(gs.inputs.Push(), FIX).motion().output(gs.outputs.Memory(last=1))
    (tmp_path / "geostreamz-99.dist-info").mkdir()
    (tmp_path / "geostreamz-99.dist-info/METADATA").write_text("Name: geostreamz\nVersion: 99\n")
    other = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    with dask("worker", address, "--no-nanny", PYTHONPATH=other), dask("worker", address, "--no-nanny"):
        wait_for_workers(address, 2)
        with pytest.raises(
            gs.Error, match=rf"the worker tcp.* has geostreamz 99, and this process has geostreamz {gs.__version__}"
        ):
            service.start(cluster=address)
    assert service.status == "new"
    with dask("worker", address, "--no-nanny"):
        service.start(cluster=address)
        process.kill()
        until(lambda: service.status == "failed", 90)
    assert "the service has stopped: the cluster's scheduler is gone." in service.notices()


def test_a_scheduler_that_cannot_be_reached_fails_the_start(service, monkeypatch):
    monkeypatch.setattr(worker_pool, "SECONDS_TO_CONNECT", 0.5)
    service.input(gs.inputs.Frame(pd.DataFrame({"n": [1]}))).output(gs.outputs.Memory())
    with pytest.raises(gs.Error, match=r"the scheduler tcp://127.0.0.1:\d+ cannot be reached"):
        service.run(cluster=f"tcp://127.0.0.1:{free_port()}")


@pytest.mark.parametrize("address", ["tcp://127.0.0.1:18786x", "127.0.0.1", "htp://127.0.0.1:18786"])
def test_what_is_no_address_is_refused(service, address):
    service.input(gs.inputs.Frame(pd.DataFrame({"n": [1]}))).output(gs.outputs.Memory())
    with pytest.raises(gs.Error, match="is not an address such as"):
        service.run(cluster=address)
