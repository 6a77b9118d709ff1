"""Against librdkafka's mock cluster, which speaks Kafka's protocol over real sockets, but has no TLS or SASL."""

import ctypes
import json
import re
import time

import pytest

import geostreamz as gs
from geostreamz.runtime.sources.live import live_source
from tests.connectors.brokers import MockCluster, Mosquitto, arrived, listen, trouble
from tests.scenes import FIX, counts, fix, live, stored, until
from tests.servers import free_port

kafka = pytest.importorskip("confluent_kafka")
QUICK = {
    "session.timeout.ms": 2000,
    "heartbeat.interval.ms": 100,
    "fetch.wait.max.ms": 20,
    "reconnect.backoff.max.ms": 200,
}
TINY_FETCHES = {"queued.max.messages.kbytes": 1, "fetch.message.max.bytes": 1000}
PRODUCE, JOIN_GROUP = 0, 11


@pytest.fixture
def cluster(service):
    started = MockCluster()
    started.call("topic_create", b"fixes", 4, 1)
    yield started
    service.stop(drain=False)
    started.close()


def source(cluster, **options):
    return gs.inputs.Kafka(**{"brokers": cluster.brokers, "topics": "fixes", "group": "g", "settings": QUICK} | options)


def send(cluster, *values, partition=None):
    producer = kafka.Producer({"bootstrap.servers": cluster.brokers, "log_level": 0})
    for number, value in enumerate(values):
        value = json.dumps(fix(value, n=value), default=str) if isinstance(value, int) else value
        producer.produce("fixes", value, f"key {number}", partition=number % 4 if partition is None else partition)
    assert producer.flush(10) == 0


def committed(cluster):
    """Return how many messages the group is past."""
    with kafka.Consumer({"bootstrap.servers": cluster.brokers, "group.id": "g", "log_level": 0}) as consumer:
        found = consumer.committed([kafka.TopicPartition("fixes", number) for number in range(4)], 10)
    return sum(max(partition.offset, 0) for partition in found)


def written(cluster):
    """Return the messages of the topic, each partition's in order."""
    settings = {"group.id": "reader", "enable.partition.eof": True, "enable.auto.commit": False, **QUICK}
    with kafka.Consumer({"bootstrap.servers": cluster.brokers, **settings}) as consumer:
        consumer.assign([kafka.TopicPartition("fixes", number, 0) for number in range(4)])
        messages = []
        while sum(message.error() is not None for message in messages) < 4:
            messages += consumer.consume(1000, 0.05)
    return [message for message in messages if message.error() is None]


def test_tombstones_and_bad_messages_are_rejects_and_the_rest_go_on(service, cluster):
    send(cluster, 1, None, "{cut", 2, partition=0)
    rows = listen(service, source(cluster, key_field="key", topic_field="topic"))
    assert arrived(rows, 2)[["n", "key", "topic"]].to_numpy().tolist() == [[1, "key 0", "fixes"], [2, "key 3", "fixes"]]
    assert counts(service, "feed") == [4, 2, 0, 0, 2, 2]
    tombstone = service.rejects().iloc[0]
    assert "tombstone" in tombstone["reason"]
    assert json.loads(tombstone["record"]) == {"topic": "fixes", "partition": 0, "offset": 1, "key": "key 1"}
    service.stop()
    assert committed(cluster) == 4


def test_latest_is_the_first_start_and_the_next_goes_on_from_there(service, cluster):
    send(cluster, 0, 1, 2, 3)
    rows = listen(service, source(cluster, start="latest"))
    send(cluster, 4)
    assert arrived(rows, 1)["n"].tolist() == [4]
    service.stop()
    send(cluster, 5, 6, 7)
    rows = listen(gs.Service(service.name), source(cluster, start="latest"))
    assert sorted(arrived(rows, 3)["n"]) == [5, 6, 7]


def test_a_sample_commits_nothing_and_does_not_join(cluster):
    send(cluster, 0, 1, 2, 3)
    # A join would use up this error, and fail.
    errors = (ctypes.c_int * 1)(kafka.KafkaError.GROUP_AUTHORIZATION_FAILED)
    cluster.call("push_request_errors_array", JOIN_GROUP, ctypes.c_size_t(1), errors)
    assert sorted(record["n"] for record in source(cluster).sample(4)) == [0, 1, 2, 3]
    assert committed(cluster) == 0


def test_a_service_that_is_behind_stays_in_its_group_and_commits_only_what_it_has(service, cluster, monkeypatch):
    monkeypatch.setattr(live_source, "QUEUE_ROWS", 1)
    # A busy machine must not stall the member for this long, or the group would give it its messages again.
    settings = QUICK | {"session.timeout.ms": 2000, "max.poll.interval.ms": 2000}
    rows = listen(service, source(cluster, settings=settings))
    service.pause()
    send(cluster, 0)
    until(lambda: service.stats().loc["feed", "queued"])
    send(cluster, *range(1, 100))
    until(lambda: committed(cluster))
    deadline = time.monotonic() + 4  # twice as long as the group waits for a member that does not poll
    until(lambda: time.monotonic() > deadline)
    assert (committed(cluster), service.stats().loc["feed", "queued"]) == (1, 1)
    service.resume()
    assert sorted(arrived(rows, 100)["n"]) == list(range(100))
    assert service.notices() == []


def test_two_members_share_the_partitions_and_lose_nothing(service, cluster):
    first, other = listen(service, source(cluster)), gs.Service("other member")
    send(cluster, 0, 1, 2, 3)
    arrived(first, 4)
    until(lambda: committed(cluster) == 4)
    second, sent = listen(other, source(cluster)), 4
    try:
        while not len(second()):
            send(cluster, *range(sent, sent := sent + 4))
            until(lambda sent=sent: len({*first()["n"], *second()["n"]}) == sent)
    finally:
        other.stop()
    send(cluster, *range(sent, sent + 4))
    until(lambda: {*first()["n"], *second()["n"]} == set(range(sent + 4)))
    assert min(second()["n"]) >= 4


def test_an_unknown_topic_or_a_dead_broker_fails_the_start(service, cluster):
    with pytest.raises(gs.Error, match="has no topic 'fixs'"):
        listen(service, source(cluster, topics=["fixes", "fixs"]))
    with pytest.raises(gs.Error, match="no broker of .* can be reached.*refused"):
        listen(service, source(cluster, brokers=f"127.0.0.1:{free_port()}"))


def test_a_login_that_is_refused_fails_the_start(service, cluster):
    live(service)[1].output(gs.outputs.Kafka(brokers=cluster.brokers, topic="fixes", username="a", password="hidden"))
    with pytest.raises(gs.Error, match="Check 'username', 'password' and 'mechanism'") as raised:
        service.start()
    assert "hidden" not in str(raised.value)


@pytest.mark.server
def test_a_certificate_is_verified(tmp_path):
    server = Mosquitto(tmp_path)  # any server with TLS will do, since the handshake comes first
    try:
        with pytest.raises(gs.Error, match="certificate verify failed.*private CA"):
            gs.inputs.Kafka(brokers=f"127.0.0.1:{server.tls_port}", topics="a", group="g", tls=True).sample()
    finally:
        server.stop()


def test_an_outage_shows_in_health_and_loses_nothing(service, cluster):
    stream, fixes = live(service)
    fixes.output(gs.outputs.Kafka(brokers=cluster.brokers, topic="fixes"), name="out")
    rows = listen(service, source(cluster))
    stream.emit(fix(0))
    arrived(rows, 1)
    until(lambda: committed(cluster))
    cluster.call("broker_set_down", 1)
    stream.emit([fix(n, n=n) for n in (1, 2)])
    until(lambda: all("no broker" in trouble(service, name) for name in ("feed", "out")))
    assert service.stats().loc["out", "out"] == 1
    cluster.call("broker_set_up", 1)
    assert arrived(rows, 3)["n"].tolist() == [0, 1, 2]
    until(lambda: not trouble(service, "feed") and not trouble(service, "out"))


def test_a_track_goes_in_order_to_the_partition_that_java_would_choose(service, cluster):
    # The hashes are those in Kafka's own test of murmur2.
    hashes = {"21": -973932308, "foobar": -790332482, "a-little-bit-long-string": -985981536, "abc": 479470107}
    records = [fix(n, id=key, n=n) for n in range(50) for key in hashes]
    stored(service, records).output(gs.outputs.Kafka(brokers=cluster.brokers, topic="fixes"))
    assert service.run().loc["fixes", "out"] == 200
    messages = written(cluster)
    for key, hashed in hashes.items():
        found = [
            (message.partition(), json.loads(message.value())["n"])
            for message in messages
            if message.key() == key.encode()
        ]
        assert found == [((hashed & 0x7FFFFFFF) % 4, n) for n in range(50)]


def test_a_message_that_is_too_large_for_the_client_is_one_reject(service, cluster):
    records = [fix(0), fix(1, id="x" * 2**20), fix(2, id=None)]
    stored(service, records).output(gs.outputs.Kafka(brokers=cluster.brokers, topic="fixes"))
    service.run()
    assert ["too large" in reason for reason in service.rejects()["reason"]] == [True]
    assert {message.key() for message in written(cluster)} == {b"a", None}


def test_a_set_that_the_broker_refuses_is_tried_one_by_one(service, cluster):
    errors = (ctypes.c_int * 2)(*[kafka.KafkaError.MSG_SIZE_TOO_LARGE] * 2)
    cluster.call("push_request_errors_array", PRODUCE, ctypes.c_size_t(2), errors)
    output = gs.outputs.Kafka(brokers=cluster.brokers, topic="fixes", settings={"linger.ms": 500})
    stored(service, [fix(n, n=n) for n in range(3)]).output(output)
    service.run()
    assert [json.loads(record)["n"] for record in service.rejects()["record"]] == [0]
    assert [json.loads(message.value())["n"] for message in written(cluster)] == [1, 2]


def test_an_empty_list_is_called_that():
    with pytest.raises(gs.Error, match=r"^topics: it should not be empty\.$"):
        gs.inputs.Kafka(brokers="localhost:9092", topics=[], group="g")


@pytest.mark.parametrize("name", ["sasl.password", "ssl.key.pem", "sasl.oauthbearer.client.secret"])
def test_a_secret_among_the_settings_is_neither_shown_nor_saved(service, folder, name):
    secret = gs.inputs.Kafka(brokers="localhost:1", topics="a", group="g", settings={name: "hidden"})
    service.input(secret, FIX).output(gs.outputs.File("out.csv"))
    assert "hidden" not in repr(secret) + repr(service.description)
    with pytest.raises(gs.Error, match="it is a secret"):
        service.save("service.yaml")


def test_settings_that_will_not_do_are_refused(cluster):
    with pytest.raises(gs.Error, match="'enable.auto.offset.store' is set by geostreamz"):
        source(cluster, settings={"enable.auto.offset.store": True})
    with pytest.raises(gs.Error, match="settings: No such configuration property.*lingr"):
        source(cluster, settings={"lingr.ms": 1}).sample()


def test_a_header_has_the_id_of_the_row(service, cluster):
    output = gs.outputs.Kafka(brokers=cluster.brokers, topic="fixes", id_field="uid")
    stored(service, [fix(0), fix(0)]).output(output)
    service.run()
    ids = [(message.headers(), json.loads(message.value())["uid"]) for message in written(cluster)]
    assert all(headers == [("geostreamz-id", uid.encode())] for headers, uid in ids)
    assert len({uid for _, uid in ids}) == 2


def overflow(cluster):
    """Send 1 to 70 to one partition, of which the mock keeps 5 MB. Return the first offset that it still has."""
    for start in range(1, 71, 5):
        records = (fix(n, n=n) | {"id": "a" * 100_000} for n in range(start, start + 5))
        send(cluster, *(json.dumps(record, default=str) for record in records), partition=0)
    with kafka.Consumer({"bootstrap.servers": cluster.brokers, "group.id": "other", "log_level": 0}) as consumer:
        first, _ = consumer.get_watermark_offsets(kafka.TopicPartition("fixes", 0), 10)
    assert first > 5
    return first


@pytest.mark.parametrize("start", ["earliest", "latest"])
def test_when_retention_has_passed_the_group_the_rest_is_read_and_the_gap_is_told(service, cluster, start):
    rows = listen(service, source(cluster, start=start))
    send(cluster, 0, partition=0)
    arrived(rows, 1)
    service.stop()
    first = overflow(cluster)
    again = gs.Service(service.name)
    again.input(source(cluster, start=start), FIX, name="feed").output(memory := gs.outputs.Memory(last=99))
    again.start()
    assert arrived(memory.to_pandas, 71 - first)["n"].tolist() == list(range(first, 71))
    (notice,) = again.notices()
    assert f"{first - 1} messages of 'fixes', partition 0, were deleted" in notice


def test_a_new_group_has_missed_nothing_that_expired_before_it(service, cluster):
    first = overflow(cluster)
    assert arrived(listen(service, source(cluster)), 70 - first)["n"].tolist() == list(range(first + 1, 71))
    assert not service.notices()


def test_retention_that_passes_a_running_service_is_told(service, cluster, monkeypatch):
    rows = listen(service, source(cluster, start="latest", settings=QUICK | TINY_FETCHES))
    send(cluster, 0, partition=0)
    arrived(rows, 1)
    with monkeypatch.context() as behind:
        behind.setattr(live_source, "QUEUE_ROWS", 0)
        first = overflow(cluster)
    assert_gap_is_told(service, rows, first)


def assert_gap_is_told(service, rows, first):
    until(lambda: rows()["n"].iloc[-1] == 70)
    found = rows()["n"].tolist()
    assert found[first - 71 :] == list(range(first, 71))
    # A reader that keeps falling behind has several gaps.
    told = re.findall(r"(\d+) messages of 'fixes'", " ".join(service.notices()))
    assert sum(map(int, told)) == 71 - len(found), (found, service.notices())


def test_partitions_may_be_assigned_a_few_at_a_time(service, cluster):
    send(cluster, *range(8))
    rows = listen(service, source(cluster, settings=QUICK | {"partition.assignment.strategy": "cooperative-sticky"}))
    assert sorted(arrived(rows, 8)["n"]) == list(range(8))
