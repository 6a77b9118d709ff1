import contextlib
import gzip
import json
import logging
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import pandas as pd
import pytest

import geostreamz as gs
from geostreamz.cli import app
from tests.connectors.brokers import PASSWORD, MockCluster, Mosquitto
from tests.connectors.wires import listening, numbers, tcp_server
from tests.scenes import until
from tests.servers import free_port

N = gs.Definition("counted", fields={"n": "long", "name": "string"})
HEADER = b"id,time,lon,lat\n"
A, B, C = (b"%s,2024-01-01 00:00:0%d,4.50,52.0\n" % each for each in [(b"a", 2), (b"b", 0), (b"c", 1)])
FLIGHTS = b'Flights,SWA1,06/22/2013 12:02:00 AM,"-120.50,34.9",=1\r\nQuakes,007\r\n'
SAS = """<event-generator><resources><list name='symbols' delimiter=' '>ibm sas</list></resources>
<fields><field name='symbol'>listItem(#symbols,1)</field></fields></event-generator>"""


@pytest.fixture(autouse=True)
def files(folder):
    Path("fixes.csv").write_bytes(HEADER + A + B + C)
    Path("made.yaml").write_text("""{seed: 1, events: 3, fields: {n: event_number(), name: "'x'"}}""")


@pytest.fixture
def simulate(monkeypatch, capsys):
    """Run the command in this process, which saves its start-up. Return its exit code and what it said."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr("gc.freeze", lambda: None)
    monkeypatch.setattr(logging.getLogger(), "handlers", [])  # main adds one
    monkeypatch.setattr(logging.getLogger("geostreamz"), "level", logging.NOTSET)

    def run(*arguments, code=0):
        monkeypatch.setattr(sys, "argv", ["geostreamz", "simulate", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            app.main()
        said = capsys.readouterr().err
        assert ended.value.code == code, said
        return said

    return run


@pytest.fixture
def over_tcp(simulate):
    def run(*arguments):
        got = []
        with tcp_server(lambda link: got.append(b"".join(iter(lambda: link.recv(65536), b"")))) as port:
            simulate(*arguments, "--to", f"tcp://127.0.0.1:{port}")
            return until(lambda: got)[0]

    return run


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("fixes.csv", HEADER + A + B + C),
        ("flights.csv", FLIGHTS),
        ("flights.txt", FLIGHTS * 3),
        ("notes.csv", b'n;note\n1;"two\n\nlines"\n2;Z\x81rich\n3;"stray\n4;x\n'),
        ("titled.csv", b"Report\n\n" + HEADER + A + B),
        ("words.log", b"just words\nand more\n"),
        ("broken.jsonl", b'{"n": 1.50}\n{"n" 2\n'),
        ("gps.nmea", b"$GPGGA,not,checked*00\r\n"),
    ],
)
def test_lines_arrive_as_they_were_written(over_tcp, name, text):
    Path(name).write_bytes(text)
    assert over_tcp(name) == text


def test_packing_marks_and_blank_lines_are_not_sent(over_tcp):
    Path("fixes.csv.gz").write_bytes(gzip.compress(b"\xef\xbb\xbf" + HEADER + A + b"\n" + B.strip()))
    assert over_tcp("fixes.csv.gz") == HEADER + A + B
    Path("wide.csv").write_text((HEADER + A).decode(), "utf-16")
    assert over_tcp("wide.csv", "--source-format", "{type: csv, encoding: utf-16}") == HEADER + A


def test_a_loop_sends_the_header_once_and_ends_at_the_count(over_tcp):
    assert over_tcp("fixes.csv", "--loop", "--events", 7) == HEADER + (A + B + C) * 2 + A
    assert over_tcp("fixes.csv", "--events", 2) == HEADER + A + B
    assert over_tcp("fixes.csv", "--events", 9) == HEADER + A + B + C


@pytest.mark.parametrize("text", [FLIGHTS, b"Trucks,red,north,1\nTrucks,blue,south,2\n", A + B])
def test_a_first_record_is_not_taken_for_a_header(over_tcp, text):
    Path("bare.csv").write_bytes(text)
    assert over_tcp("bare.csv", "--loop", "--events", 4) == text * 2


def test_speed_sends_the_lines_in_the_order_of_their_times(over_tcp):
    began = time.monotonic()
    assert over_tcp("fixes.csv", "--speed", 10, "--loop", "--events", 6) == HEADER + (B + C + A) * 2
    assert time.monotonic() - began >= 0.4
    Path("bare.csv").write_bytes(A + B + C)
    assert over_tcp("bare.csv", "--speed", 1000) == B + C + A


@pytest.mark.parametrize("pace", [["--rate", 20], ["--pause", "250ms", "--blocksize", 5]])
def test_a_file_is_paced_by_count(over_tcp, pace):
    Path("bare.csv").write_bytes(A * 10)
    began = time.monotonic()
    assert over_tcp("bare.csv", *pace) == A * 10
    assert time.monotonic() - began >= 0.5


def test_udp_gets_a_datagram_for_each_line(simulate):
    Path("flights.csv").write_bytes(FLIGHTS)
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        receiver.settimeout(30)
        simulate("flights.csv", "--to", f"udp://127.0.0.1:{receiver.getsockname()[1]}")
        assert [receiver.recv(999), receiver.recv(999)] == FLIGHTS.splitlines(keepends=True)


@pytest.mark.parametrize("options", [[], ["--source-format", "simulator"]])
def test_now_replaces_the_time_and_keeps_the_form(over_tcp, options):
    Path("flights.csv").write_text('Flights,SWA1,06/22/2013 12:02:00 AM,"-120.5,34.9"\n' * 2)
    began = pd.Timestamp.now("UTC").floor("ms")
    lines = [line.split(",", 3) for line in over_tcp("flights.csv", "--now", "--rate", 5, *options).decode().split()]
    first, second = (pd.Timestamp(line.pop(2)) for line in lines)
    assert began <= first < second <= pd.Timestamp.now("UTC")
    assert lines == [["Flights", "SWA1", '"-120.5,34.9"']] * 2


def test_now_leaves_the_header_and_the_other_cells_and_keeps_a_unit(over_tcp):
    Path("epoch.csv").write_bytes(b'note;at;x\r\n"a;""b";1700000000000;4,50\r\n')
    began = time.time_ns() // 10**6
    start, sent, end = over_tcp("epoch.csv", "--now", "--time", "at").rsplit(b";", 2)
    assert (start, end) == (b'note;at;x\r\n"a;""b"', b"4,50\r\n")
    assert began <= int(sent) <= time.time() * 1000


def test_now_stamps_events_that_are_not_lines(simulate):
    Path("made.yaml").write_text("{seed: 1, events: 3, movers: {count: 2, area: [4, 52, 5, 53]}}")
    began = pd.Timestamp.now("UTC").floor("ms")
    for source in ("fixes.csv", "made.yaml"):
        simulate(source, "--to", "out.parquet", "--now")
        assert pd.read_parquet("out.parquet")["time"].between(began, pd.Timestamp.now("UTC")).tolist() == [True] * 3


def test_a_file_is_sent_in_another_format(over_tcp, simulate):
    sent = [json.loads(line) for line in over_tcp("fixes.csv", "--format", "geojson").splitlines()]
    assert [(each["properties"]["id"], each["geometry"]["coordinates"]) for each in sent] == [
        (name, [4.5, 52]) for name in "abc"
    ]
    simulate("fixes.csv", "--to", "fixes.parquet")
    assert [json.loads(line)["id"] for line in over_tcp("fixes.parquet").splitlines()] == list("abc")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_sas_document_is_a_source(over_tcp, encoding):
    Path("trades.xml").write_text(SAS, encoding)
    assert over_tcp("trades.xml", "--events", 2, "--format", "csv") == b"symbol\nsas\nsas\n"


@pytest.mark.parametrize(
    ("model", "url"),
    [(gs.inputs.Http, "http://127.0.0.1:{}/"), (gs.inputs.WebSocket, "ws://127.0.0.1:{}/")],
)
def test_a_generator_reaches_a_web_listener(simulate, service, model, url):
    kept = listening(service, model(port=(port := free_port())), N)
    simulate("made.yaml", "--to", url.format(port), "--rate", 100, "--events", 4)
    assert numbers(kept, 4) == [1, 2, 3, 4]


@pytest.mark.server
def test_a_generator_reaches_kafka(simulate):
    kafka = pytest.importorskip("confluent_kafka")
    with contextlib.closing(MockCluster()) as cluster:
        cluster.call("topic_create", b"made", 1, 1)
        simulate("made.yaml", "--to", f"kafka://{cluster.brokers}/made")
        with contextlib.closing(kafka.Consumer({"bootstrap.servers": cluster.brokers, "group.id": "test"})) as reader:
            reader.assign([kafka.TopicPartition("made", 0, 0)])
            assert [json.loads(each.value())["n"] for each in reader.consume(3, 30)] == [1, 2, 3]


@pytest.mark.server
def test_a_generator_reaches_mqtt_with_a_login(simulate, service, folder, monkeypatch):
    pytest.importorskip("paho.mqtt")
    monkeypatch.setenv("SECRET", PASSWORD)
    broker = Mosquitto(folder)
    try:
        options = {"host": "127.0.0.1", "port": broker.port, "username": "fleet"}
        options["password"] = "${SECRET}"
        kept = listening(service, gs.inputs.Mqtt(topics="a/b", **options), N)
        simulate("made.yaml", "--to", json.dumps({"type": "mqtt", "topic": "a/b", **options}))
        assert numbers(kept, 3) == [1, 2, 3]
        assert "authorized" in simulate("made.yaml", "--to", f"mqtt://127.0.0.1:{broker.port}/a/b", code=1).lower()
    finally:
        service.stop(drain=False)
        broker.stop()


@pytest.mark.parametrize("format", ["jsonl", "csv"])
def test_the_receiver_rejects_the_records_that_the_generator_would(simulate, service, format):
    options = {"seed": 1, "events": 200, "fields": {"n": "event_number()", "name": "'x'"}, "faults": {"malformed": 0.2}}
    Path("made.yaml").write_text(json.dumps(options))
    sound = gs.Service("sound").input(gs.inputs.Generator(**options)).preview()["n"].tolist()
    assert 140 < len(sound) < 180
    kept = listening(service, gs.inputs.Tcp(port=(port := free_port()), format=format), N)
    simulate("made.yaml", "--to", f"tcp://127.0.0.1:{port}", "--format", format, "--rate", 2000)
    assert numbers(kept, len(sound)) == sound
    until(lambda: len(service.rejects()) == 200 - len(sound))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("lost.csv --to out.csv", "there is no file"),
        ("fixes.csv --to fixes.csv", "would overwrite"),
        ("made.yaml --to made.yaml --format csv", "would overwrite"),
        ("fixes.csv --to localhost:5565", "tcp://HOST:PORT"),
        ("fixes.csv --to tcp://localhost", "tcp://HOST:PORT"),
        ("fixes.csv --to tcp://localhost:99999", "65535"),
        ("fixes.csv --to mqtt://me:hunter2@localhost/a", "in YAML"),
        ("fixes.csv --to out.csv --loop", "fill the disk"),
        ("fixes.csv --to out.csv --rate 0.2", "--pause"),
        ("fixes.csv --to out.csv --rate 2 --speed 2", "one or the other"),
        ("fixes.csv --to out.csv --format cvs", "csv"),
        ("made.yaml --to out.csv --now", "--time"),
        ("made.yaml --to out.csv --now --time n", "no date field 'n'"),
        ("made.yaml --to out.csv --loop", "does not loop"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(simulate, folder, arguments, message):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    said = simulate(*arguments.split(), code=1)
    assert message in said
    assert "hunter2" not in said
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_target_that_is_not_there_is_an_error(simulate):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        target = json.dumps({"type": "tcp", "port": deaf.getsockname()[1], "give_up_after": "100ms"})
        assert "refused" in simulate("fixes.csv", "--to", target, code=1)


@pytest.mark.slow
def test_a_loop_goes_on_until_it_is_stopped():
    lines, ended = [], threading.Event()

    def serve(link):
        with link.makefile("rb") as stream:
            lines.extend(stream)
        ended.set()

    with tcp_server(serve) as port:
        command = ["simulate", "fixes.csv", "--to", f"tcp://127.0.0.1:{port}", "--loop", "--rate", "100"]
        with subprocess.Popen([sys.executable, "-m", "geostreamz", *command], stdout=subprocess.DEVNULL) as process:
            try:
                until(lambda: len(lines) > 10)
            finally:
                process.terminate()
        assert (process.returncode, ended.wait(30)) == (0, True)
    assert lines == [HEADER, *[A, B, C] * len(lines)][: len(lines)]
