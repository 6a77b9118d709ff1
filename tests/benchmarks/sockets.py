"""JSON Lines over TCP to geofence transitions: the most events a second, and the delay at 1,000 a second.

python -m tests.benchmarks.sockets [--events N] [--seconds N]
"""

import argparse
import multiprocessing
import socket
import time

import numpy as np
import streamz

import geostreamz as gs
from tests.benchmarks import workload
from tests.scenes import boxes, until
from tests.servers import free_port

RATE = 1_000


def send_all(port, data):
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(data)


def send_paced(port, count):
    """Each event takes its track into or out of the fence, and carries the time at which it is sent."""
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        began = time.monotonic()
        for number in range(count):
            time.sleep(max(began + number / RATE - time.monotonic(), 0))
            x, now = (0.5, 9.5)[number // 100 % 2], time.time()
            line = f'{{"id":"v{number % 100}","time":{now * 1000:.0f},"x":{x},"y":0.5,"knots":{now}}}\n'
            connection.sendall(line.encode())


def in_another_process(function, *arguments):
    """Return a way to call the function there, once the process has loaded."""
    context = multiprocessing.get_context("spawn")
    ready = context.Barrier(2)
    context.Process(target=_when_ready, args=(ready, function, arguments), daemon=True).start()
    return ready.wait


def _when_ready(ready, function, arguments):
    ready.wait()
    function(*arguments)


def throughput(events, repeats):
    """Yield the events a second over the socket, and from a DataFrame, which must give as many transitions."""
    zones = workload.taxi_zones()
    fences = workload.as_geofences(workload.small_fences(10_000, 50, 200) if zones is None else zones)
    fences.current().prepare()
    frame, _ = workload.walks(events, 10_000, zones)
    data = frame.to_json(orient="records", lines=True, date_format="iso", double_precision=15).encode()
    for _ in range(repeats):
        service, port = gs.Service("sockets"), free_port()
        service.input(gs.inputs.Frame(frame), workload.EVENT).geofence(fences).output(gs.outputs.Memory(), name="out")
        began = time.perf_counter()
        expected, in_memory = service.run().loc["out", "in"], time.perf_counter() - began
        service = gs.Service("sockets")
        flow = service.input(gs.inputs.Tcp(port=port), workload.EVENT, name="feed")
        flow.geofence(fences).output(gs.outputs.Memory(last=1), name="out")
        service.start()
        in_another_process(send_all, port, data)()
        began = time.perf_counter()
        while service.stats().loc["feed", "in"] < len(frame):
            time.sleep(0.05)
        service.flush()
        seconds = time.perf_counter() - began
        assert service.stats().loc["out", "in"] == expected, "the two gave different transitions"
        service.stop()
        service.reset()
        yield len(frame) / seconds, len(frame) / in_memory


def delays(seconds):
    """Return the milliseconds from the sender's call to the output's, for every event."""
    service, port, found = gs.Service("sockets"), free_port(), []
    flow = service.input(gs.inputs.Tcp(port=port), workload.EVENT).geofence(boxes(A=0))
    flow.output(gs.outputs.Streamz(stream := streamz.Stream(), per="record"))
    stream.sink(lambda event: found.append(time.time() - event["knots"]))
    service.start()
    in_another_process(send_paced, port, seconds * RATE)()
    time.sleep(seconds)
    until(lambda: len(found) == seconds * RATE)
    service.stop()
    return np.array(found) * 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=2_000_000)
    parser.add_argument("--seconds", type=int, default=20)
    options = parser.parse_args()
    rates = np.array(list(throughput(options.events, 3)))
    over_tcp, in_memory = np.median(rates, axis=0)
    print(f"Over TCP: {over_tcp:,.0f} events/s ({rates[:, 0].min():,.0f} to {rates[:, 0].max():,.0f})")
    print(f"From a DataFrame: {in_memory:,.0f} events/s, {in_memory / over_tcp:.1f} times as many")
    median, high, worst = np.percentile(delays(options.seconds), [50, 99, 100])
    print(f"At {RATE:,} events/s: median {median:.1f} ms, 99th percentile {high:.1f} ms, worst {worst:.1f} ms")


if __name__ == "__main__":
    main()
