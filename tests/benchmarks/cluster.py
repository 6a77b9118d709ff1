"""How a cluster scales: the reference steps from an archive or Kafka to a history, and a rise in load.

python -m tests.benchmarks.cluster [csv] [parquet] [kafka] [frame] [surge]

It needs Linux, and two cores. The one process, and each of one or two workers, is kept to a core of its own.
A run's scheduler is in this process, and counts as its driver. Those of the idle clusters do not.
"""

import contextlib
import multiprocessing
import os
import shutil
import sys
import tempfile
import threading
import time
import uuid
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import geostreamz as gs
from geostreamz.cluster.local_cluster import local_cluster
from tests.benchmarks import workload
from tests.connectors.brokers import MockCluster

WAIT_SECONDS, USUAL_RATE = 0.02, 35  # so one worker is busy 70% of the time
PARTITIONS = 120  # the mock broker keeps only 5 MB of each
TRACKS, FILES, ROUNDS = 10_000, 16, 7
EVENTS = {"csv": 16_000_000, "parquet": 16_000_000, "kafka": 4_000_000, "frame": 8_000_000}
CORES = sorted(os.sched_getaffinity(0))[:2]


def ask_slowly(event):
    time.sleep(WAIT_SECONDS)


def surge():
    """Print how long after a fivefold rise the backlog is gone, and how long after its end the workers are."""
    frame, _ = workload.walks(100_000, 100)
    service = gs.Service("surge")
    flow = service.input(gs.inputs.Push(), workload.EVENT, name="feed")
    flow.apply(ask_slowly, adds={}, per="record").motion().output(gs.outputs.Memory(last=1), name="out")
    service.start(cluster=gs.Cluster("1:8", calm="15s"))
    sent, looks, began = 0, [], time.monotonic()
    while (now := time.monotonic() - began) < 40 or (len(service.workers()) > 2 and now < 100):
        due = int(USUAL_RATE * (now + 4 * min(max(now - 10, 0), 30)))
        service.push("feed", frame[sent:due])
        sent = due
        looks.append((now, service.stats().loc["out", "lag_seconds"], len(service.workers())))
        time.sleep(0.1)
    service.flush()
    assert service.stats().loc["out", "in"] == sent
    service.stop()
    assert service.scaling()["after"].iloc[-1] <= 2
    times, lags, workers = np.array(looks).T
    print(f"Surge: {USUAL_RATE} to {5 * USUAL_RATE} events/s, with {workers.max():.0f} workers at most")
    for limit in (2, 1):
        print(f"  The lag was under {limit} s for good after {times[lags >= limit].max(initial=10) - 10:.1f} s")
    print(f"  It reached {lags.max():.1f} s. Two workers or one were left {times[-1] - 40:.0f} s after the end")
    print(service.scaling().to_string())


def keep_to(process, cores):
    """Keep all the threads of a process, and so those that they start, to some cores."""
    for thread in psutil.Process(process).threads():
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(thread.id, cores)


def thread_clock():
    return time.pthread_getcpuclockid(threading.get_ident())


def serve_kafka(pipe, events):
    """Hold a topic in a process of its own, so that the broker's work is not taken for the driver's."""
    import confluent_kafka

    with contextlib.closing(MockCluster()) as broker:
        broker.call("topic_create", b"events", PARTITIONS, 1)
        producer = confluent_kafka.Producer({"bootstrap.servers": broker.brokers, "linger.ms": 500, "log_level": 0})
        frame = workload.walks(events, TRACKS)[0]
        lines = frame.to_json(orient="records", lines=True, date_format="iso").splitlines()
        # Each track keeps to a partition, so that its events are in order. That is not the worker that holds it.
        for number, (line, partition) in enumerate(zip(lines, frame["id"].factorize()[0] % PARTITIONS, strict=True)):
            producer.produce("events", line, partition=partition)
            if number % 90_000 == 89_999:
                producer.flush()
        producer.flush()
        pipe.send(broker.brokers)
        pipe.recv()


@contextlib.contextmanager
def sources(kind, folder):
    """Yield a function that gives an input with all the events."""
    if kind == "kafka":
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        context.Process(target=serve_kafka, args=(theirs, EVENTS[kind]), daemon=True).start()
        brokers = ours.recv()
        yield lambda: gs.inputs.Kafka(brokers=brokers, topics="events", group=uuid.uuid4().hex)
        ours.send(None)
        return
    frame, _ = workload.walks(EVENTS[kind], TRACKS)
    if kind == "frame":
        yield lambda: gs.inputs.Frame(frame)
        return
    (folder / kind).mkdir()
    rows, write = len(frame) // FILES, pq.write_table if kind == "parquet" else pyarrow.csv.write_csv
    for number in range(FILES):
        write(
            pa.table(frame[number * rows : (number + 1) * rows].reset_index(drop=True)),
            folder / kind / f"{number}.{kind}",
        )
    yield lambda: gs.inputs.Archive(folder / kind)


def timed_run(source, table, fences, events, cluster, workers, folder, idle):
    """Return the seconds, the driver's CPU time and the workers', and the rows in the history.

    Kafka is timed from its first event, since the mock broker takes three seconds to form a group.
    `idle` are the CPU clocks of this process's threads that serve other clusters.
    """

    def clocks():
        driver = time.process_time() - sum(map(time.clock_gettime, idle))
        return np.array([time.perf_counter(), driver, sum(sum(own.cpu_times()[:2]) for own in workers)])

    service, is_live = gs.Service("scaling", state=folder / "state"), isinstance(source, gs.inputs.Kafka)
    flow = workload.transitions_of(service.input(source, workload.EVENT, name="feed"), table, fences)
    flow.output(gs.outputs.History(folder / "history"), name="out")
    began, taken = clocks(), 0
    service.start(cluster=cluster)
    while is_live and taken < events:
        began = began if taken else clocks()
        time.sleep(np.clip((time.perf_counter() - began[0]) * (events / taken - 1) / 2, 0.05, 3) if taken else 0.05)
        taken = service.stats().loc["feed", "in"]
    service.flush() if is_live else service.wait()
    spent = clocks() - began
    service.stop()
    assert not service.notices(), service.notices()
    assert service.stats().loc["feed", "in"] == events
    rows = gs.History(folder / "history").sql("select count(*) from events").iloc[0, 0]
    shutil.rmtree(folder / "history")
    shutil.rmtree(folder / "state")
    return spent, rows


@contextlib.contextmanager
def idle_clusters():
    """Yield the client and the processes of each number of workers, as ``--workers`` starts them, but suspended."""
    with contextlib.ExitStack() as exits:
        clusters = {0: (None, [])}
        for count in (1, 2, 8):
            client = exits.enter_context(exits.enter_context(local_cluster(count)).get_client())
            clusters[count] = client, list(map(psutil.Process, client.run(os.getpid).values()))
            for number, process in enumerate(clusters[count][1]):
                keep_to(process.pid, [CORES[number % 2]])
                process.suspend()
                exits.callback(process.resume)
        yield clusters


def scaling(kind, folder):
    """Print a row of figures: medians of some rounds after one to warm up, and of the ratios within each."""
    table, events = workload.walks(TRACKS, TRACKS)[1], EVENTS[kind]
    fences, times, rows = workload.as_geofences(workload.small_fences(10_000, 50, 200)), [], set()
    with sources(kind, folder) as source, idle_clusters() as clusters:
        clocks = {client: client.run_on_scheduler(thread_clock) for client, _ in clusters.values() if client}
        for client, workers in [*clusters.values()] * (ROUNDS + 1):
            idle = [clock for other, clock in clocks.items() if other is not client]
            keep_to(os.getpid(), CORES if workers else CORES[:1])
            list(map(psutil.Process.resume, workers))
            spent, written = timed_run(source(), table, fences, events, client, workers, folder, idle)
            list(map(psutil.Process.suspend, workers))
            times.append(spent)
            rows.add(written)
    assert len(rows) == 1, rows
    assert len(set(clocks.values())) == len(clocks)
    seconds, driver, workers = np.reshape(times, (-1, 4, 3))[1:].transpose(2, 1, 0)
    total = driver + workers
    ratios = [seconds[0] / seconds[1], seconds[1] / seconds[2], 100 * driver[2] / total[2], total[3] / total[2]]
    cells = [f"{events / np.median(own):,.0f}" for own in seconds[:3]]
    cells += [f"{np.median(own):.2f} ({own.min():.2f} to {own.max():.2f})" for own in ratios]
    costs = [f"{np.median(own) / events * 1e6:.3f}" for own in (*total, *driver[2:])]
    print(f"| {kind} | {' | '.join(cells)} | {', '.join(costs)} |", flush=True)


def main(chosen):
    if "surge" in chosen:
        surge()
    print("| Input | One process | One worker | Two | One worker over the process | Two over one | Driver, % ", end="")
    print("| CPU of eight over two | µs an event: process, 1, 2, 8, driver of 2, of 8 |")
    for kind in (kind for kind in chosen if kind in EVENTS):
        with tempfile.TemporaryDirectory() as folder:
            scaling(kind, Path(folder))


if __name__ == "__main__":
    main(sys.argv[1:] or [*EVENTS, "surge"])
