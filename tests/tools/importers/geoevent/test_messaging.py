"""Imported Kafka, MQTT and mail connectors, run against brokers and a mail server on this machine."""

import json

import pytest

import geostreamz as gs
from tests.connectors.brokers import PASSWORD, MockCluster, Mosquitto, arrived, listen
from tests.connectors.test_email import smtp
from tests.scenes import stored
from tests.tools.importers.geoevent.exports import (
    cars,
    document,
    end,
    export,
    imported,
    outcome,
    rewritten,
    source,
    target,
)

pytestmark = pytest.mark.usefixtures("folder")


def mail(text="Hello", **settings):
    given = {"host": "127.0.0.1", "from": "gis@example.org", "to": "watch@example.org", "subject": "News"}
    return end("output", "MessageFormatter", "SMTP", {"textMessage": text}, **given | settings)


@pytest.mark.server
def test_mqtt_in_and_out(service, folder, monkeypatch):
    broker = Mosquitto(folder)
    login = {"host": f"tcp://127.0.0.1:{broker.port}", "username": "fleet", "password": "hush", "qos": 2}
    report = imported(
        input=source("MQTT", topic="in/+", **login), output=target("MQTT", topic="out/${TRACK_ID}/${s}", **login)
    )
    assert "hush" not in report.services["cars"].read_text() + str(report)
    assert "QoS 1, not 2" in outcome(report, "input").why
    assert "sent unencrypted" in outcome(report, "output").why
    for name in report.variables:
        monkeypatch.setenv(name, PASSWORD if name.endswith("PASSWORD") else "fleet")
    converted, car = gs.Service.load(report.services["cars"]), report.definitions["Car"]
    try:
        rows = listen(service, gs.inputs.Mqtt(topics="out/#", topic_field="topic", **broker.login), car)
        converted.start()
        sender = gs.Service("sender", state=False)
        stored(sender, cars({"s": "x", "a": 1}), car.keeping(["id", "at", "s", "a"])).output(
            gs.outputs.Mqtt(topic="in/1", **broker.login)
        )
        sender.run()
        assert arrived(rows, 1)[["topic", "a"]].to_numpy().tolist() == [["out/c/x", 1]]
    finally:
        converted.stop()
        service.stop()
        broker.stop()


def test_ssl_in_an_mqtt_host_is_tls():
    report = imported(input=source("Mqtt", host="ssl://broker.invalid", topic="a"))
    entry = document(report.services["cars"])["inputs"]["input"]
    assert (entry["host"], entry["tls"], entry["qos"], "port" in entry) == ("broker.invalid", True, 0, False)
    assert outcome(report, "input").status == "converted"


@pytest.mark.server
def test_kafka_in_and_out(service, monkeypatch):
    kafka, cluster = pytest.importorskip("confluent_kafka"), MockCluster()
    for topic in (b"in", b"out"):
        cluster.call("topic_create", topic, 1, 1)
    report = imported(
        input=source("Kafka", zkConnect="127.0.0.1:2181", topic="in", groupId="depot", numThreads=2),
        output=target("Kafka", bootstrap=cluster.brokers, topic="out", partitions=1, replicas=1),
    )
    assert list(report.variables) == ["GEOEVENT_INPUT_BROKERS"]
    assert "does not create the topic" in outcome(report, "output").why
    monkeypatch.setenv("GEOEVENT_INPUT_BROKERS", cluster.brokers)
    converted, producer = (
        gs.Service.load(report.services["cars"]),
        kafka.Producer({"bootstrap.servers": cluster.brokers}),
    )
    try:
        for number, row in enumerate(cars({"a": 0}, {"a": 1})):
            producer.produce("in", json.dumps(row))
            producer.flush(10)
            if not number:  # as in GeoEvent, a new group passes over what the topic holds
                converted.start()
        reader = gs.inputs.Kafka(brokers=cluster.brokers, topics="out", group="reader")
        assert arrived(listen(service, reader, report.definitions["Car"]), 1)["a"].tolist() == [1]
    finally:
        converted.stop()
        service.stop()
        cluster.close()


def test_two_services_on_one_kafka_input_each_get_every_event():
    path = export(input=source("Kafka", topic="in", groupId="depot"))
    text = path.read_text()
    first = text[text.index("<geoEventService ") : text.index("</geoEventServices>")]
    path.write_text(text.replace(first, first + first.replace('name="cars"', 'name="more"')))
    services = gs.import_geoevent(path, "out").services.values()
    assert [document(file)["inputs"]["input"]["group"] for file in services] == ["depot", "depot-more"]


def test_a_mail_has_its_fields_and_hides_its_blind_copies(folder):
    with smtp() as box:
        output = mail(
            "{${TRACK_ID}} does ${SPEED} as a ${$DEFINITION_NAME}",
            port=box.email().port,
            authentication="Anonymous",
            password="hush",
            to='"Watch, night" <watch@example.org>; ${s}',
            cc="desk@example.org",
            bcc="boss@example.org",
            subject="Car ${id}",
        )
        written = document(path := imported(output=output).services["cars"])
        assert "hush" not in path.read_text()
        (folder / "rows.json").write_text(json.dumps(cars({"v": 2.5, "s": "driver@example.org"})))
        written["inputs"]["input"] = {"type": "file", "path": "../rows.json", "definition": "Car"}
        rewritten(path, written).run()
    (sent,) = box.mails
    assert (sent["Subject"], sent.get_content().strip()) == ("Car c", "{c} does 2.5 as a Car")
    assert (sent["To"], sent["Cc"]) == ("watch@example.org, driver@example.org", "desk@example.org")
    assert box.recipients == [[f"{name}@example.org" for name in ("watch", "driver", "desk", "boss")]]
    assert "boss" not in sent.as_string()


def test_a_mail_login_becomes_variables():
    report = imported(output=mail(host="smtp.invalid", port=465, authentication="SSL", username="me", password="hush"))
    entry = document(report.services["cars"])["outputs"]["output"]
    assert (entry["security"], entry["password"], report.problems) == ("tls", "${GEOEVENT_OUTPUT_PASSWORD}", {})


@pytest.mark.parametrize(
    ("ends", "why"),
    [
        ({"input": source(adapter="CursorOnTargetIn")}, "The format cot reads the same data"),
        ({"output": mail(to="$${HOME}")}, "would name a variable"),
        ({"output": mail("${lost}")}, "no field 'lost'"),
        ({"output": mail(**{"from": "${HOME}"})}, "from is made from each event's fields"),
        ({"output": mail(authentication="NTLM")}, "authentication is 'NTLM'"),
        ({"output": target("Kafka", topic="${HOME}")}, "topic is made from each event's fields"),
        ({"input": source("MQTT", host="tcp://me:hush@broker.invalid", topic="a")}, "not written as tcp://"),
        ({"input": source("Kafka", topic="a", saslPassword="hush")}, "not carried over: saslPassword"),
    ],
)
def test_what_cannot_be_carried_over_is_reported(ends, why):
    report = imported(**ends)
    assert why in outcome(report, *ends).why
    assert not any(text in report.services["cars"].read_text() for text in ("${HOME}", "hush"))
