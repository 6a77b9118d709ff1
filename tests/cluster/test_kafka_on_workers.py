"""Workers read a Kafka input, against librdkafka's mock cluster."""

import contextlib
import json
import os
import time

import pandas as pd
import pytest

import geostreamz as gs
from geostreamz.cluster.driver import kafka_reader
from geostreamz.cluster.worker.handler import handler_of
from geostreamz.connectors.base import pending_messages
from geostreamz.connectors.kafka.input import Kafka
from geostreamz.runtime.sources.live import live_source
from tests.cluster.clusters import by_track, kill
from tests.connectors.brokers import MockCluster, arrived, listen, trouble
from tests.connectors.test_kafka import QUICK, TINY_FETCHES, assert_gap_is_told, committed, overflow, send, source
from tests.scenes import FIX, OUTSIDE, boxes, fix, until


@pytest.fixture
def broker(service):
    with contextlib.closing(MockCluster()) as started:
        started.call("topic_create", b"fixes", 4, 1)
        yield started
        service.stop(drain=False)


@pytest.fixture
def decoded_here(monkeypatch):
    """Holds something once the driver has read a message."""
    calls, real = [], Kafka.envelope
    monkeypatch.setattr(Kafka, "envelope", lambda *given: calls.append(1) or real(*given))
    return calls


@pytest.fixture
def all_read(monkeypatch):
    """Every worker reads, however few the messages are."""
    monkeypatch.setattr(kafka_reader, "BACKLOG_FOR_ALL_WORKERS", 0)


def start(service, kafka, cluster, definition=FIX):
    memory = service.input(kafka, definition, name="feed").output(gs.outputs.Memory(last=1_000_000))
    service.start(cluster=cluster)
    return memory.to_pandas


def consumers(dask_worker):
    return sum(len(pipeline.consumers) for pipeline in handler_of(dask_worker).pipelines.values())


def reading(client):
    return sorted(client.run(consumers).values())


def assert_each_once_and_in_order(rows, count):
    numbers = arrived(rows, count)["n"]
    assert sorted(numbers) == list(range(count))
    assert numbers.groupby(numbers % 4).is_monotonic_increasing.all()


def message(n, **changes):
    return json.dumps(fix(n, n=n) | changes, default=str)


@pytest.mark.parametrize("durable", [False, True])
def test_rows_and_rejects_are_those_that_the_driver_would_give(
    client, service, broker, decoded_here, tmp_path, durable
):
    odd = [None, "{cut", "", message(0, x="east"), message(0, t="2200-01-01"), f"[{message(1)}, {message(2)}]"]
    send(broker, *(number for n, other in enumerate(odd * 3) for number in (n, other)), partition=0)
    outcomes = []
    for group, cluster in (("there", client), ("here", None)):
        again = gs.Service(service.name, state=tmp_path / group if durable else None, batch_rows=7)
        rows = start(again, source(broker, group=group, key_field="key", topic_field="topic"), cluster)
        arrived(rows, 24)
        assert bool(decoded_here) == (cluster is None)
        again.stop()
        outcomes.append((rows(), again.rejects()[["record", "reason"]], again.received("feed")))
        decoded_here.clear()
    for found, expected in zip(*outcomes, strict=True):
        pd.testing.assert_frame_equal(pd.DataFrame(found), pd.DataFrame(expected))
    assert len(outcomes[0][1]) == 12
    assert outcomes[0][1]["reason"].str.contains("in the future").sum() == 3
    until(lambda: reading(client) == [0, 0, 0])


@pytest.mark.usefixtures("all_read")
def test_partitions_go_on_elsewhere_as_workers_go_and_come(client, service, broker, decoded_here):
    rows = start(service, source(broker), client)
    send(broker, *range(400))
    arrived(rows, 400)
    assert reading(client) == [1, 1, 1]
    service.pause()
    send(broker, *range(400, 800))
    kill(client, lost := service.workers()[0])
    service.resume()
    send(broker, *range(800, 1200))
    arrived(rows, 1200)
    until(lambda: len(service.workers()) == 3 and lost not in service.workers(), 60)
    until(lambda: reading(client) == [1, 1, 1])
    send(broker, *range(1200, 1600))
    assert_each_once_and_in_order(rows, 1600)
    service.stop()
    assert (committed(broker), len(rows()), decoded_here) == (1600, 1600, [])


def test_a_driver_with_no_room_commits_only_what_it_has_and_an_edit_holds_for_the_rest(
    client, service, broker, monkeypatch
):
    monkeypatch.setattr(live_source, "QUEUE_ROWS", 1)
    settings = QUICK | {"session.timeout.ms": 500, "max.poll.interval.ms": 500}
    start(service, source(broker, settings=settings), client)
    service.pause()
    send(broker, 0)
    until(lambda: service.stats().loc["feed", "queued"])
    send(broker, *(message(n, t="2200-01-01", more=n) for n in range(1, 100)))
    until(lambda: committed(broker))
    deadline = time.monotonic() + 1.2  # twice as long as the group waits for a member that does not poll
    until(lambda: time.monotonic() > deadline)
    assert (committed(broker), service.stats().loc["feed", "queued"]) == (1, 1)
    monkeypatch.setattr(live_source, "QUEUE_ROWS", 0)
    wider = FIX.with_fields({"more": "long"})
    rows = start(gs.Service(service.name), source(broker, settings=settings, max_ahead="100000d"), None, wider)
    monkeypatch.undo()
    service.resume()
    until(lambda: rows()["more"].count() == 99)
    assert sorted(rows()["more"].dropna()) == list(range(1, 100))


@pytest.mark.usefixtures("all_read")
def test_a_track_in_several_partitions_has_one_state(client, service, broker, decoded_here):
    visits = service.input(source(broker), FIX, name="feed").geofence(boxes(A=0)).output(gs.outputs.Memory(last=999))
    service.start(cluster=client)
    for second in range(6):  # each time, each track is in another partition
        tracks = [f"t{(number + second) % 10}" for number in range(10)]
        send(broker, *(message(second, id=track, x=OUTSIDE if second % 2 else 0.5) for track in tracks))
        arrived(visits.to_pandas, 10 * second + 10)
        if second == 2:
            kill(client, service.workers()[0])
    assert by_track(visits.to_pandas())["transition"].tolist() == ["enter", "exit"] * 30
    assert decoded_here == []


def test_one_worker_reads_all_partitions_while_it_keeps_up(client, service, broker, decoded_here):
    rows = start(service, source(broker), client)
    for count in range(100, 500, 100):
        send(broker, *range(count - 100, count))
        assert_each_once_and_in_order(rows, count)
        assert (reading(client), decoded_here) == ([0, 0, 1], [])


def test_all_workers_read_a_backlog_and_then_one_goes_on(client, service, broker, monkeypatch):
    monkeypatch.setattr(kafka_reader, "BACKLOG_FOR_ALL_WORKERS", 400)
    send(broker, *range(400))
    rows = start(service, source(broker), client)
    until(lambda: reading(client) == [1, 1, 1])
    until(lambda: reading(client) == [0, 0, 1])
    send(broker, *range(400, 440))
    arrived(rows, 440)
    kill(client, service.workers()[0])
    send(broker, *range(440, 30_000))
    until(lambda: sum(reading(client)) > 1, 60)
    assert_each_once_and_in_order(rows, 30_000)


@pytest.mark.parametrize("then_on_workers", [False, True])
def test_what_only_the_broker_has_is_read_again_after_a_stop(
    client, service, broker, folder, monkeypatch, then_on_workers
):
    real, faults = Kafka.rereader, [gs.Error("its certificate file is being renewed.")]

    def fails_once(kafka):
        if faults:
            raise faults.pop()
        return real(kafka)

    def build():
        again = gs.Service(service.name, state=folder / "state")
        again.input(source(broker), FIX, name="feed").filter("n >= 0").output(gs.outputs.File("out.jsonl"))
        return again

    (first := build()).start(cluster=client)
    first.pause()
    send(broker, *range(40), "{cut")
    until(lambda: committed(broker) == 41)
    first.stop(drain=False)
    assert first.stats().loc["feed", "in"] == 0
    monkeypatch.setattr(Kafka, "rereader", fails_once)
    (again := build()).start(cluster=client if then_on_workers else None)
    send(broker, *range(40, 44))
    until(lambda: again.stats().loc["feed", "in"] == 45)
    again.stop()
    assert_each_once_and_in_order(lambda: pd.read_json(folder / "out.jsonl", lines=True), 44)
    assert again.rejects()["record"].tolist() == ["{cut"]
    assert "feed: records wait to be read again: its certificate file is being renewed." in again.notices()


def test_several_definitions(client, service, broker):
    other = gs.Definition("note", fields={"text": "string"})
    send(broker, "fix,a,2024-01-01,0,0,1", "note,hi", "other,2", partition=1)
    flow = service.input(source(broker, format="simulator"), [FIX, other], name="feed")
    fixes = flow["fix"].motion().output(gs.outputs.Memory(last=9), name="fixes")
    notes = flow["note"].filter("text != ''").output(gs.outputs.Memory(last=9), name="notes")
    service.start(cluster=client)
    until(lambda: len(service.rejects()))
    service.flush()
    assert (fixes.to_pandas()["n"].tolist(), notes.to_pandas()["text"].tolist()) == ([1], ["hi"])


def test_a_crash_before_the_commit_repeats_nothing(client, service, broker, folder, monkeypatch, decoded_here):
    def run(count):
        again = gs.Service(service.name, state=folder / "state")
        again.input(source(broker), FIX, name="feed").output(gs.outputs.File("out.jsonl"))
        again.start(cluster=client)
        until(lambda: again.stats().loc["feed", "in"] >= count)
        return again

    send(broker, *range(8))
    with monkeypatch.context() as patch:
        patch.setattr(pending_messages.PendingMessages, "due", lambda *_: [])
        run(8).stop(drain=False)
    assert committed(broker) == 0
    send(broker, *range(8, 12))
    again = run(12)
    until(lambda: committed(broker) == 12)
    again.stop()
    assert_each_once_and_in_order(lambda: pd.read_json(folder / "out.jsonl", lines=True), 12)
    assert len(decoded_here) <= 8  # those that the journal names, unless a checkpoint had passed them


def test_an_outage_shows_in_health_and_is_not_blamed_on_the_workers(client, service, broker, decoded_here):
    send(broker, *range(40, 44))
    rows = start(service, source(broker, start="latest"), client)
    send(broker, *range(4))
    until(lambda: committed(broker) == 8)
    broker.call("broker_set_down", 1)
    until(lambda: "no broker" in trouble(service, "feed"))
    until(lambda: reading(client) == [0, 0, 0])
    broker.call("broker_set_up", 1)
    send(broker, *range(4, 8))
    assert_each_once_and_in_order(rows, 8)
    until(lambda: not trouble(service, "feed"))
    assert decoded_here == []


@pytest.mark.usefixtures("all_read")
def test_another_member_of_the_group_gets_its_share(client, service, broker):
    first, other = start(service, source(broker), client), gs.Service("other member")
    send(broker, *range(4))
    until(lambda: committed(broker) == 4)
    second = listen(other, source(broker))
    try:
        until(lambda: reading(client) == [0, 1, 1])
        send(broker, *range(4, 12))
        assert sorted([*arrived(first, 8)["n"], *arrived(second, 4)["n"]]) == list(range(12))
    finally:
        other.stop()
    send(broker, *range(12, 16))
    until(lambda: {*first()["n"], *second()["n"]} == set(range(16)))


@pytest.mark.usefixtures("all_read")
def test_a_variable_is_read_on_the_worker_and_one_that_cannot_is_passed_over(client, service, broker, monkeypatch):
    monkeypatch.setattr(kafka_reader, "SECONDS_TO_TRY_AGAIN", 0)
    monkeypatch.setenv("FIX_BROKERS", broker.brokers)
    right, wrong, _ = client.nthreads()
    with contextlib.closing(MockCluster()) as other:
        other.call("topic_create", b"fixes", 4, 1)
        send(other, *range(100, 108))
        for worker, value in ((right, broker.brokers), (wrong, other.brokers)):
            client.run(lambda value=value: os.environ.update(FIX_BROKERS=value), workers=[worker])
        rows = start(service, source(broker, brokers="${FIX_BROKERS}"), client)
        send(broker, *range(8))
        assert_each_once_and_in_order(rows, 8)
    notices = " ".join(service.notices())
    assert "FIX_BROKERS is not set" in notices
    assert "is another Kafka cluster there." in notices
    client.run(lambda: os.environ.pop("FIX_BROKERS", None))
    kill(client, right)
    until(lambda: "the driver reads it for as long" in " ".join(service.notices()), 60)
    send(broker, *range(8, 16))
    assert_each_once_and_in_order(rows, 16)


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"settings": QUICK | {"ssl.key.password": "hidden"}}, "in the clear"), ({"format": "csv"}, "header: false")],
)
def test_what_cannot_leave_the_driver_stays(client, service, broker, options, reason):
    send(broker, *(["n,id,t,x,y", "7,a,2024-01-01,0,0"] if "format" in options else [7]), partition=0)
    assert arrived(start(service, source(broker, **options), client), 1)["n"].tolist() == [7]
    assert reading(client) == [0, 0, 0]
    assert reason in service.notices()[0]


def test_lag_is_backlog_and_waiting_is_not_work(client, service, broker, pools):
    flow = service.input(source(broker), FIX, name="feed").apply(lambda row: time.sleep(0.005), adds={}, per="record")
    rows = flow.output(gs.outputs.Memory(last=999)).to_pandas
    service.start(cluster=gs.Cluster(1, dask=client))
    send(broker, *range(400))
    (pool,) = pools
    until(lambda: sum(user.backlog for user in pool.users) > 0.5)
    arrived(rows, 400)
    until(lambda: not any(user.backlog for user in pool.users))
    service.flush()
    busy, deadline = pool.busy_seconds, time.monotonic() + 1.2  # a fetch has then waited for a second in vain
    until(lambda: time.monotonic() > deadline)
    assert pool.busy_seconds - busy < 0.5 < 2 < busy


def test_workers_go_on_from_the_earliest_when_retention_has_passed_the_group(client, service, broker):
    rows = listen(service, source(broker, start="latest"))
    send(broker, 0, partition=0)
    arrived(rows, 1)
    service.stop()
    first, again = overflow(broker), gs.Service(service.name)
    again.input(source(broker, start="latest"), FIX, name="feed").output(memory := gs.outputs.Memory(last=99))
    again.start(cluster=client)
    assert arrived(memory.to_pandas, 71 - first)["n"].tolist() == list(range(first, 71))
    assert any(f"{first - 1} messages of 'fixes'" in notice for notice in again.notices())


def test_retention_that_passes_a_worker_is_told(client, service, broker, monkeypatch):
    rows = start(service, source(broker, settings=QUICK | TINY_FETCHES), client)
    send(broker, 0, partition=0)
    arrived(rows, 1)
    with monkeypatch.context() as behind:
        behind.setattr(live_source, "QUEUE_ROWS", 0)
        first = overflow(broker)
    assert_gap_is_told(service, rows, first)
