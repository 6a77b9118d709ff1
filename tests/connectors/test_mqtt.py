import contextlib
import json
import socketserver
import threading
from urllib.parse import unquote

import pytest

import geostreamz as gs
from geostreamz.connectors.mqtt import client
from geostreamz.runtime.sources.live import live_source
from tests.connectors.brokers import PASSWORD, Mosquitto, arrived, listen, trouble
from tests.scenes import FIX, counts, fix, live, stored, until
from tests.servers import free_port

publish = pytest.importorskip("paho.mqtt.publish")
VERSIONS = pytest.mark.parametrize("version", ["5", "3.1.1"])


@pytest.fixture
def broker(tmp_path):
    started = Mosquitto(tmp_path, "max_packet_size 10000")
    yield started
    started.stop()


def body(n):
    return json.dumps(fix(n, n=n), default=str)


def send(broker, topic, *bodies, retain=False):
    messages = [(topic, body(given) if isinstance(given, int) else given, 1, retain) for given in bodies]
    publish.multiple(messages, "127.0.0.1", broker.port, auth={"username": "fleet", "password": PASSWORD})


@VERSIONS
def test_wildcards_the_topic_as_a_field_and_a_bad_message(service, broker, version):
    rows = listen(
        service, gs.inputs.Mqtt(topics=["bus/+", "tram/#"], topic_field="at", version=version, **broker.login)
    )
    send(broker, "bus/7", 1, '{"id": "cut', 2)
    send(broker, "bus/7/door", 9)
    send(broker, "tram/a/b", 3)
    assert arrived(rows, 3)[["n", "at"]].to_numpy().tolist() == [[1, "bus/7"], [2, "bus/7"], [3, "tram/a/b"]]
    assert service.rejects()["record"].tolist() == ['{"id": "cut']


def test_owntracks_phones_are_named_by_their_topics(service, broker):
    source = gs.inputs.Mqtt(topics="owntracks/+/+", format="owntracks", **broker.login)
    rows = service.input(source).output(gs.outputs.Memory(last=10)).to_pandas
    service.start()
    for user in ("ann", "bob"):
        location = {"_type": "location", "tid": "ne", "tst": 1577880000, "lat": 52, "lon": 4}
        send(broker, f"owntracks/{user}/phone", '{"_type":"lwt"}', "", json.dumps(location))
    assert (arrived(rows, 2)["id"].tolist(), service.rejects().empty) == (["ann/phone", "bob/phone"], True)


def test_the_port_may_be_a_variable(service, broker, monkeypatch):
    monkeypatch.setenv("BROKER_PORT", str(broker.port))
    rows = listen(service, gs.inputs.Mqtt(topics="bus", **broker.login | {"port": "${BROKER_PORT}"}))
    send(broker, "bus", 7)
    assert arrived(rows, 1)["n"].tolist() == [7]
    service.stop()  # while the variable is set


def test_the_topic_can_be_the_track_id_of_lines_that_lack_it(service, broker):
    source = gs.inputs.Mqtt(topics="bus/+", topic_field="id", format="csv", **broker.login)
    rows = listen(service, source)
    send(broker, "bus/7", "t,x,y,n\n2024-01-01,1,2,3")
    assert arrived(rows, 1)[["id", "n"]].to_numpy().tolist() == [["bus/7", 3]]


@VERSIONS
@pytest.mark.parametrize("side", ["input", "output"])
def test_a_wrong_password_fails_the_start(service, broker, version, side):
    login = broker.login | {"password": "not this one", "version": version}
    if side == "input":
        service.input(gs.inputs.Mqtt(topics="a", wait_for_source=True, **login), FIX).output(gs.outputs.Memory(last=1))
    else:
        live(service)[1].output(gs.outputs.Mqtt(topic="a", **login))
    with pytest.raises(gs.Error, match="refused the connection.*Check 'username' and 'password'") as raised:
        service.start()
    assert "not this one" not in str(raised.value)


def test_no_broker_fails_the_start(service):
    with pytest.raises(gs.Error, match="Connection refused"):
        listen(service, gs.inputs.Mqtt(host="127.0.0.1", port=free_port(), topics="a"))


def test_a_refused_subscription_fails_the_start(service):
    # Mosquitto's rule files never refuse one: they only hold its messages back.
    class Refusing(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(1000)
            self.request.sendall(b"\x20\x02\x00\x00")
            if subscribe := self.request.recv(1000).removeprefix(b"\xe0\x00"):
                self.request.sendall(b"\x90\x04" + subscribe[2:4] + b"\x01\x80")
                self.request.recv(1000)

    with socketserver.TCPServer(("127.0.0.1", 0), Refusing) as server, contextlib.ExitStack() as exits:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        exits.callback(server.shutdown)
        source = gs.inputs.Mqtt(host="127.0.0.1", port=server.server_address[1], topics=["a", "b"], version="3.1.1")
        with pytest.raises(gs.Error, match="refused the topic 'b'"):
            listen(service, source)


def test_tls_is_verified_and_carries_a_burst_in_order(service, broker):
    login = broker.login | {"port": broker.tls_port}
    with pytest.raises(gs.Error, match="certificate .* is not trusted"):
        gs.inputs.Mqtt(topics="a", tls=True, **login).sample()
    with pytest.raises(gs.Error, match="Check 'port', 'tls' and 'version'"):
        gs.inputs.Mqtt(topics="a", **login).sample()
    rows = listen(service, gs.inputs.Mqtt(topics="a", tls=broker.tls, **login))
    sender = gs.Service("sender")
    stored(sender, [fix(n, n=n) for n in range(3000)]).output(gs.outputs.Mqtt(topic="a", tls=broker.tls, **login))
    assert sender.run().loc["a", "out"] == 3000
    assert arrived(rows, 3000)["n"].tolist() == list(range(3000))


@VERSIONS
def test_a_restart_of_the_broker_loses_nothing_and_repeats_no_retained_message(service, broker, version):
    send(broker, "a", 0, retain=True)
    stream, fixes = live(service)
    fixes.output(gs.outputs.Mqtt(topic="a", version=version, **broker.login), name="out")
    rows = listen(service, gs.inputs.Mqtt(topics="a", version=version, **broker.login))
    arrived(rows, 1)
    service.flush()
    broker.stop()
    stream.emit([fix(2, n=2), fix(3, n=3)])
    until(lambda: trouble(service, "feed") and trouble(service, "out"))
    assert service.stats().loc["out", "out"] == 0
    broker.start()
    send(broker, "a", 1)
    until(lambda: not trouble(service, "feed") and service.stats().loc["out", "out"] == 2)
    send(broker, "a", 4)
    until(lambda: 4 in rows()["n"].tolist())
    assert sorted(rows()["n"]) == [0, 1, 2, 3, 4]


@VERSIONS
def test_retained_messages_can_be_left_out(service, broker, version):
    send(broker, "a", 0, retain=True)
    rows = listen(service, gs.inputs.Mqtt(topics="a", retained=False, version=version, **broker.login))
    send(broker, "a", 1, retain=True)
    assert arrived(rows, 1)["n"].tolist() == [1]


def test_a_client_id_keeps_messages_through_a_stop_and_a_sample(service, broker):
    source = gs.inputs.Mqtt(topics=["a", "b"], client_id="depot", **broker.login)
    rows = listen(service, source)
    send(broker, "a", 1)
    arrived(rows, 1)
    service.stop()
    send(broker, "b", 9)
    send(broker, "a", 2, retain=True)
    assert [record["n"] for record in source.sample(1)] == [2]
    rows = listen(gs.Service(service.name), source.copy(topics="a"))
    send(broker, "a", 3)
    assert arrived(rows, 2)["n"].tolist() == [2, 3]


def test_silence_shows_as_a_stall_and_it_subscribes_again(service, broker):
    rows = listen(service, gs.inputs.Mqtt(topics="a", stall_after="200ms", **broker.login))
    until(lambda: "nothing has come" in trouble(service, "feed"))
    until(lambda: broker.log.read_text().count(" as geostreamz") >= 2)
    send(broker, "a", 1)
    assert arrived(rows, 1)["n"].tolist() == [1]


@pytest.mark.parametrize("qos", [0, 1])
def test_a_service_that_is_behind_holds_little_and_loses_nothing(service, broker, monkeypatch, qos):
    monkeypatch.setattr(live_source, "QUEUE_ROWS", 10)
    monkeypatch.setattr(client, "MOST_HELD", 20)
    rows = listen(service, gs.inputs.Mqtt(topics="a", qos=qos, **broker.login))
    service.pause()
    send(broker, "a", *range(500))
    assert 10 <= until(lambda: (queued := service.stats().loc["feed", "queued"]) >= 10 and queued) < 30
    service.resume()
    assert arrived(rows, 500)["n"].tolist() == list(range(500))


def test_a_message_that_waits_for_room_is_not_yet_acknowledged(service, broker, monkeypatch):
    acknowledged, asked, room = [], threading.Event(), threading.Event()
    monkeypatch.setattr("paho.mqtt.client.Client.ack", lambda *arguments: acknowledged.append(arguments))
    listen(service, gs.inputs.Mqtt(topics="a", **broker.login))
    send(broker, "a", 1)
    until(lambda: acknowledged)
    monkeypatch.setattr(live_source.LiveSource, "has_room", lambda _: asked.set() or room.is_set())
    send(broker, "a", 2)
    until(asked.is_set)
    assert len(acknowledged) == 1
    room.set()
    until(lambda: len(acknowledged) == 2)


def test_an_events_text_stays_one_level_of_the_topic(service, broker):
    ids = ["a/b", "+", "#", "$SYS", "50%2F", "line\nbreak", "nul\0", "\uffff", "é ü"]
    rows = listen(service, gs.inputs.Mqtt(topics="+/fix", topic_field="topic", **broker.login))
    sender = gs.Service("sender")
    stored(sender, [fix(0, id=row_id) for row_id in ids]).output(gs.outputs.Mqtt(topic="{id}/fix", **broker.login))
    sender.run()
    assert [unquote(topic.removesuffix("/fix")) for topic in arrived(rows, len(ids))["topic"]] == ids


def test_what_the_broker_will_not_take_is_a_reject(service, broker):
    records = [fix(0), fix(1, id="private"), fix(2, id=None), fix(3, id="x" * 6000), fix(4, id="b")]
    stored(service, records).output(gs.outputs.Mqtt(topic="{id}/fix", retain=True, **broker.login), name="out")
    service.run()
    assert counts(service, "out") == [5, 2, 0, 0, 3, 2]
    refused, empty, large = service.rejects()["reason"]
    assert ("Not authorized" in refused, "needs a value" in empty, "takes 10,000" in large) == (True,) * 3
    assert {record["id"] for record in gs.inputs.Mqtt(topics="#", **broker.login).sample(2)} == {"a", "b"}


@pytest.mark.server
@VERSIONS
def test_a_message_that_makes_the_broker_hang_up_is_one_reject(service, tmp_path, version):
    strict = Mosquitto(tmp_path, "message_size_limit 500" if version == "5" else "max_packet_size 500")
    try:
        output = gs.outputs.Mqtt(topic="{n}", retain=True, version=version, **strict.login)
        stored(service, [fix(0, n=1), fix(1, id="x" * 600, n=2), fix(2, n=3)]).output(output)
        service.run()
        assert ["closes the connection" in reason for reason in service.rejects()["reason"]] == [True]
        assert {record["n"] for record in gs.inputs.Mqtt(topics="#", **strict.login).sample(2)} == {1, 3}
    finally:
        strict.stop()


def test_topics_that_will_not_do_fail_in_their_cell(service):
    for topics in ("a/#/b", "a+", "", []):
        with pytest.raises(gs.Error, match="is not a topic"):
            gs.inputs.Mqtt(host="localhost", topics=topics)
    for topics in (["a/#", "a"], ["a/+", "+/b"], ["a", "$share/group/a"]):
        with pytest.raises(gs.Error, match="overlap"):
            gs.inputs.Mqtt(host="localhost", topics=topics)
    assert len(gs.inputs.Mqtt(host="localhost", topics=["+", "+/a", "+/b/#", "$SYS/a"]).topics) == 4
    with pytest.raises(gs.Error, match="cannot be published to"):
        gs.outputs.Mqtt(host="localhost", topic="a/+")
    with pytest.raises(gs.Error, match="topic: there is no field 'idd'"):
        live(service)[1].output(gs.outputs.Mqtt(host="localhost", topic="{idd}"))


def test_a_user_property_has_the_id_of_the_row(service, broker):
    output = gs.outputs.Mqtt(topic="a", retain=True, id_field="uid", **broker.login)
    stored(service, [fix(0)]).output(output)
    service.run()
    login = {"hostname": "127.0.0.1", "port": broker.port, "auth": {"username": "fleet", "password": PASSWORD}}
    message = pytest.importorskip("paho.mqtt.subscribe").simple("a", protocol=5, **login)
    assert message.properties.UserProperty == [("geostreamz-id", json.loads(message.payload)["uid"])]


@pytest.mark.server
@VERSIONS
@pytest.mark.parametrize(("most", "asked", "is_told"), [(0, 1, True), (0, 0, False), (1, 1, False)])
def test_the_start_says_when_the_broker_grants_less_than_was_asked(service, tmp_path, version, most, asked, is_told):
    broker = Mosquitto(tmp_path, f"listener {(port := free_port())} 127.0.0.1\nmax_qos {most}")
    try:
        rows = listen(
            service, gs.inputs.Mqtt(topics="bus", qos=asked, version=version, **broker.login | {"port": port})
        )
        assert ["grants only QoS 0" in notice for notice in service.notices()] == [True] * is_told
        send(broker, "bus", 1)
        assert arrived(rows, 1)["n"].tolist() == [1]
        service.stop()
    finally:
        broker.stop()
