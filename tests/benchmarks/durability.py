"""What running unattended costs: memory in a burst, memory over a long run, and the rate of an HTTP input.

python -m tests.benchmarks.durability [burst] [rotation] [http]
"""

import http.client
import multiprocessing
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import streamz

import geostreamz as gs
from tests.benchmarks import workload
from tests.benchmarks.sockets import in_another_process
from tests.servers import free_port

POST_ROWS, CLIENTS = 1_000, 4
NARROW = workload.EVENT.copy(fields={name: field for name, field in workload.EVENT.fields.items() if name != "knots"})
HTTP_CASES = {
    "JSON Lines": ("JSON Lines", 150, workload.EVENT),
    "JSON Lines with a field left out": ("JSON Lines", 150, NARROW),
    "JSON arrays": ("JSON arrays", 20, workload.EVENT),
}


@cache
def posts_in(form):
    frame, _ = workload.walks(100 * POST_ROWS, 10_000)
    parts = (frame[start : start + POST_ROWS] for start in range(0, len(frame), POST_ROWS))
    return [part.to_json(orient="records", lines=form == "JSON Lines", date_format="iso").encode() for part in parts]


def post_all(port, posts, form="JSON Lines"):
    """Post so many bodies from each client, each as soon as the last is answered."""
    bodies = posts_in(form)

    def client():
        connection = http.client.HTTPConnection("127.0.0.1", port)
        for number in range(posts):
            connection.request("POST", "/", bodies[number % len(bodies)])
            answer = connection.getresponse()
            assert answer.status == 200, answer.read()
            answer.read()

    clients = [threading.Thread(target=client) for _ in range(CLIENTS)]
    for each in clients:
        each.start()
    for each in clients:
        each.join()


def megabytes():
    """Return this process's memory now, and its peak."""
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return [int(status[name].split()[0]) / 1024 for name in ("VmRSS", "VmHWM")]


def wait_for(service, element, count):
    while (stats := service.stats()).loc[element, ["in", "queued"]].sum() < count:
        assert service.status == "running", stats["error"]
        time.sleep(0.05)


def burst(events, durable):
    """Return the peak memory, and the most events that waited. The output is stuck until the burst is in."""
    with tempfile.TemporaryDirectory() as folder:
        service, port = gs.Service("burst", state=folder if durable else False), free_port()
        stream, go_on = streamz.Stream(), threading.Event()
        stream.sink(lambda rows: go_on.wait() and time.sleep(len(rows) / 500_000))
        flow = service.input(gs.inputs.Http(port=port), workload.EVENT, name="feed")
        flow.output(gs.outputs.Streamz(stream), name="slow")
        service.start()
        in_another_process(post_all, port, events // POST_ROWS // CLIENTS)()
        wait_for(service, "feed", events)
        waiting = service.stats().loc["slow", "lag_events"]
        go_on.set()
        service.flush()
        assert service.stats().loc["slow", "out"] == events
        service.stop()
    return megabytes()[1], waiting


def rotation(millions):
    """Return the memory after each million events. A track reports 20 times, and expires two seconds later."""
    frame, _ = workload.walks(100_000, 5_000)
    numbers, found = frame["id"].str.removeprefix("vehicle-"), []
    with tempfile.TemporaryDirectory() as folder:
        service = gs.Service("rotation", state=folder)
        flow = service.input(gs.inputs.Push(), workload.EVENT, name="feed")
        fences = workload.as_geofences(workload.small_fences(1_000, 50, 200))
        flow.geofence(fences, expire_after="2s", name="zones").output(gs.outputs.Memory(last=1))
        flow.track_gap("1s", expire_after="2s").output(gs.outputs.Memory(last=1), name="gaps")
        service.start()
        for lot in range(millions * 10):
            service.push("feed", frame.assign(id=f"{lot}-" + numbers))
            service.flush()
            found += [megabytes()[0]] * (lot % 10 == 9)
        expired = service.stats().loc["zones", "expired"]
        service.stop()
    return found, expired


@contextmanager
def posted_to(name, definition, durable):
    """Yield a service that takes posts through a geofence step to a file, and its port."""
    with tempfile.TemporaryDirectory(dir=Path.home()) as folder:  # the temporary folder may be in memory
        service, port = gs.Service(name, state=Path(folder, "state") if durable else False), free_port()
        flow = service.input(gs.inputs.Http(port=port), definition.copy(time=None), name="feed")
        fences = workload.as_geofences(workload.small_fences(1_000, 50, 200))
        fences.current().prepare()
        flow.geofence(fences).output(gs.outputs.File(Path(folder, "transitions.jsonl")))
        service.start()
        yield service, port
        service.stop()


def http_rates(form, posts, definition, spells=60):
    """Return pairs of rates, without state and with it. The two take turns, so that both meet the machine's moods."""
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as clients,
        posted_to("fleeting", definition, durable=False) as fleeting,
        posted_to("durable", definition, durable=True) as durable,
    ):

        def rate(service, port):
            began, before = time.perf_counter(), service.stats().loc["feed", "out"]
            clients.submit(post_all, port, posts, form).result()
            service.flush()
            return (service.stats().loc["feed", "out"] - before) / (time.perf_counter() - began)

        return np.array([[rate(*fleeting), rate(*durable)] for _ in range(spells + 1)])[1:]  # the first warms up


def alone(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main(chosen):
    for durable in (True, False) if "burst" in chosen else ():
        peak, waiting = alone(burst, 5_000_000, durable)
        print(f"Burst, {'with' if durable else 'without'} state: {waiting:,} events waited, in {peak:.0f} MB at most")
    if "rotation" in chosen:
        found, expired = alone(rotation, 20)
        early, late = np.median(found[3:8]), np.median(found[-5:])
        print(f"Rotation: {expired:,} tracks expired; {early:.0f} MB from 4 to 8 million, {late:.0f} MB from 16 to 20")
    for label, case in HTTP_CASES.items() if "http" in chosen else ():
        rates = alone(http_rates, *case)
        without, with_state = np.median(rates, axis=0)
        low, cost, high = np.percentile(1 - rates[:, 1] / rates[:, 0], [25, 50, 75])
        print(f"{label} over HTTP: {without:,.0f} events/s without state, and {with_state:,.0f} with it")
        print(f"Durability costs {cost:.1%} (quartiles {low:.0%} and {high:.0%})")


if __name__ == "__main__":
    main(sys.argv[1:] or ["burst", "rotation", "http"])
