"""When a cluster pays: a rise in load on a step that waits, heavy geometry, cheap steps, a set of files, and Kafka.

python -m tests.benchmarks.cluster [surge] [geometry] [cheap] [files] [kafka]
"""

import contextlib
import multiprocessing
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import geostreamz as gs
from tests.benchmarks import workload
from tests.cluster.clusters import local_cluster
from tests.connectors.brokers import MockCluster
from tests.scenes import until

WAIT_SECONDS, USUAL_RATE = 0.02, 35  # so one worker is busy 70% of the time
PARTITIONS = 40  # the mock broker keeps only 5 MB of each


def ask_slowly(event):
    time.sleep(WAIT_SECONDS)


def surge():
    """Print how long after a fivefold rise the backlog is gone, and how long after its end the workers are."""
    frame, _ = workload.walks(100_000, 100)
    service = gs.Service("surge")
    flow = service.input(gs.inputs.Push(), workload.EVENT, name="feed")
    flow.apply(ask_slowly, adds={}, per="record").output(gs.outputs.Memory(last=1), name="out")
    service.start(cluster=gs.Cluster("1:8", calm="15s"))
    sent, looks, began = 0, [], time.monotonic()
    while (now := time.monotonic() - began) < 75 or (len(service.workers()) > 2 and now < 200):
        due = int(USUAL_RATE * (now + 4 * min(max(now - 15, 0), 60)))
        service.push("feed", frame[sent:due])
        sent = due
        looks.append((now, service.stats().loc["out", "lag_seconds"], len(service.workers())))
        time.sleep(0.1)
    service.flush()
    assert service.stats().loc["out", "in"] == sent
    service.stop()
    times, lags, workers = np.array(looks).T
    print(f"Surge: {USUAL_RATE} to {5 * USUAL_RATE} events/s, with {workers.max():.0f} workers at most")
    print(f"  The lag reached {lags.max():.1f} s, and was under 2 s for good after {times[lags >= 2].max() - 15:.0f} s")
    print(f"  {service.scaling()['after'].iloc[-1]} workers were left {times[-1] - 75:.0f} s after it ended")
    print(service.scaling().to_string())


def geometry(service, frame):
    areas = service.input(gs.inputs.Frame(frame), workload.EVENT, name="feed").buffer("100m").simplify("5m")
    return areas.centroid()


def cheap(service, frame, table, fences):
    return workload.transitions_of(service.input(gs.inputs.Frame(frame), workload.EVENT, name="feed"), table, fences)


def files(service, folder):
    return service.input(gs.inputs.Archive(folder), workload.EVENT, name="feed").filter("knots > 19.9")


def compare(title, client, build, *arguments):
    """Print the events a second here, on one worker and on two, which must all give as many rows."""
    rates, rows = [], set()
    for _ in range(4):
        for cluster in (None, gs.Cluster(1, dask=client), gs.Cluster(2, dask=client)):
            build(service := gs.Service(title), *arguments).output(gs.outputs.Memory(last=1), name="out")
            began = time.perf_counter()
            stats = service.run(cluster=cluster)
            rates.append(stats.loc["feed", "in"] / (time.perf_counter() - began))
            rows.add(stats.loc["out", "in"])
    assert len(rows) == 1
    rates = np.reshape(rates, (-1, 3))[1:]
    gains = rates[:, 2] / rates[:, 1]
    print(f"| {title} | {' | '.join(f'{each:,.0f}' for each in np.median(rates, axis=0))} ", end="")
    print(f"| {np.median(gains):.2f} ({gains.min():.2f} to {gains.max():.2f}) |")


def serve_kafka(pipe, events):
    """Hold a topic in a process of its own, so that the broker's work is not taken for the driver's."""
    import confluent_kafka

    with contextlib.closing(MockCluster()) as broker:
        broker.call("topic_create", b"events", PARTITIONS, 1)
        producer = confluent_kafka.Producer({"bootstrap.servers": broker.brokers, "linger.ms": 500, "log_level": 0})
        lines = workload.walks(events, 10_000)[0].to_json(orient="records", lines=True, date_format="iso").splitlines()
        for number, line in enumerate(lines):
            producer.produce("events", line, partition=number * PARTITIONS // events)
            if number % 25_000 == 24_999:
                producer.flush()
        producer.flush()
        pipe.send(broker.brokers)
        pipe.recv()


def kafka(client, events=1_000_000):
    """Print the driver's CPU time for each event of a full topic. The scheduler's time is part of it."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    context.Process(target=serve_kafka, args=(theirs, events), daemon=True).start()
    brokers, costs, rates = ours.recv(), [], []
    for group, cluster in enumerate([None, gs.Cluster(2, dask=client)] * 4):
        service = gs.Service("kafka")
        source = gs.inputs.Kafka(brokers=brokers, topics="events", group=str(group))
        service.input(source, workload.EVENT, name="feed").output(gs.outputs.Memory(last=1), name="out")
        began, cpu = time.perf_counter(), time.process_time()
        service.start(cluster=cluster)
        until(lambda service=service: time.sleep(0.25) or service.stats().loc["out", "in"] == events, 300)
        costs.append((time.process_time() - cpu) / events * 1e6)
        rates.append(events / (time.perf_counter() - began))
        service.stop()
        assert not service.notices()
    ours.send(None)
    costs, rates = (np.reshape(each, (-1, 2))[1:] for each in (costs, rates))
    (here, there), shares = np.median(costs, axis=0), costs[:, 1] / costs[:, 0]
    print(f"Kafka: the driver takes {here:.2f} µs of CPU an event with no workers, and {there:.2f} with two")
    print(f"  That is {np.median(shares):.2f} of it ({shares.min():.2f} to {shares.max():.2f})")
    print("  Events a second: {:,.0f} and {:,.0f}".format(*np.median(rates, axis=0)))


def main(chosen):
    if "surge" in chosen:
        surge()
    print("| Service | In one process | One worker | Two workers | Two over one |\n|---|---|---|---|---|")
    # With more threads, one worker would use both cores, since GEOS lets go of Python's lock.
    with (
        local_cluster(2, threads=1) as cluster,
        cluster.get_client() as client,
        tempfile.TemporaryDirectory() as folder,
    ):
        if "geometry" in chosen:
            compare("geometry", client, geometry, workload.walks(30_000, 10_000)[0])
        if "cheap" in chosen:
            fences = workload.as_geofences(workload.small_fences(10_000, 50, 200))
            compare("cheap", client, cheap, *workload.walks(4_000_000, 10_000), fences)
        if "files" in chosen:
            frame, _ = workload.walks(2_000_000, 10_000)
            for number in range(10):
                part = frame[number * 200_000 : (number + 1) * 200_000]
                part.to_json(Path(folder, f"{number}.jsonl.gz"), orient="records", lines=True, date_format="iso")
            compare("files", client, files, folder)
        if "kafka" in chosen:
            kafka(client)


if __name__ == "__main__":
    main(sys.argv[1:] or ["surge", "geometry", "cheap", "files", "kafka"])
