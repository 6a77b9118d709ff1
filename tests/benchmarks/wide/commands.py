"""The command line: a whole run from file to file, and the wait until a service listens."""

import os
import resource
import socket
import subprocess
import sys
import tempfile
import time
from functools import partial

import geostreamz as gs
from tests.benchmarks.wide.case import AIS, Case, CpuSeconds, districts, ships
from tests.servers import free_port

COMMAND = [sys.executable, "-m", "geostreamz", "run", "service.yaml"]
BARE_LISTENER = "import sys, pandas, pyarrow, shapely; from aiohttp import web; web.run_app(web.Application(), %s)"


def save_service(source):
    service = gs.Service("wide")
    service.input(source, AIS).geofence(districts()).output(gs.outputs.File("transitions.csv", overwrite=True))
    service.save("service.yaml")


def write_ships(count):
    ships(count).to_csv("ships.csv", index=False, date_format="%Y-%m-%dT%H:%M:%S")


def child_seconds(job):
    """Return the CPU time of the processes that a job starts and waits for."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    job()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return CpuSeconds(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)


def file_to_file(count):
    write_ships(count)
    save_service(gs.inputs.File("ships.csv"))
    floor = [sys.executable, "-c", "import pandas, shapely; pandas.read_csv('ships.csv', engine='pyarrow')"]
    yield [
        partial(child_seconds, partial(subprocess.run, command, check=True, capture_output=True))
        for command in (COMMAND, floor)
    ]


def seconds_until_listening(command, port, is_new=False):
    """Return the time on the clock, which on one core is close to that of the CPU."""
    with tempfile.TemporaryDirectory() as cache:
        began, variables = time.perf_counter(), os.environ | ({"NUMBA_CACHE_DIR": cache} if is_new else {})
        with subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            while True:
                assert process.poll() is None
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.01)
            seconds = time.perf_counter() - began
            process.terminate()
    return CpuSeconds(seconds)


def start_up(is_new, _):
    save_service(gs.inputs.Http(port=(port := free_port())))
    floor = [sys.executable, "-c", BARE_LISTENER % f"host='127.0.0.1', port={port}"]
    yield partial(seconds_until_listening, COMMAND, port, is_new), partial(seconds_until_listening, floor, port)


CASES = [
    Case(
        "CSV file to transitions file, by `geostreamz run`",
        "a script of pandas",
        file_to_file,
        reason="Most of it is starting Python, with all the libraries and numba.",
    ),
    Case("Start-up to a listening port", "a script of aiohttp", partial(start_up, False), (1,)),
    Case(
        "Start-up in a new environment",
        "a script of aiohttp",
        partial(start_up, True),
        (1,),
        "Loops are compiled, once.",
    ),
]
