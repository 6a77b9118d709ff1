"""Inputs with a state folder. A stop that does not drain takes no last checkpoint, and so stands for a crash."""

import contextlib
import errno
import json
import random
import socket
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest
from aiohttp import web

import geostreamz as gs
from geostreamz.connectors.base import bookmark, pending_messages
from geostreamz.connectors.http import input
from geostreamz.storage.folder import StateFolder
from geostreamz.storage.log import Log, read_log
from tests.connectors import test_kafka as kafka
from tests.connectors import test_mqtt as mqtt
from tests.connectors.arcgis.fake import PATH, FakeLayer
from tests.connectors.brokers import MockCluster, Mosquitto
from tests.connectors.pulled import ROW, more
from tests.connectors.wires import fetch, health, line
from tests.scenes import FIX, until
from tests.server.client import Client
from tests.servers import free_port, web_server

NOON = 1_704_110_400_000


@pytest.fixture
def restart(request, folder):
    """Crash the service if it runs, call `meanwhile`, and start it again."""
    made = []

    def again(source, definition=ROW, meanwhile=lambda: None):
        for service in made:
            service.stop(drain=False)
        meanwhile()
        made.append(service := gs.Service(request.node.nodeid, state=folder / "state"))
        service.input(source, definition, name="feed").output(gs.outputs.File("out.jsonl"))
        service.start()
        return service

    again.crash = lambda: made and made[-1].stop(drain=False)
    yield again
    again.crash()


def written(service, count, *names):
    """Wait for the input to have had so many records in all, and return the whole output."""
    until(lambda: service.stats().loc["feed", "in"] >= count)
    service.flush()
    return lines_out(*names)


def lines_out(*names):
    with open("out.jsonl") as file:  # noqa: PTH123
        rows = list(map(json.loads, file))
    return [row[names[0]] if len(names) == 1 else tuple(row[name] for name in names) for row in rows]


@pytest.fixture
def disk(monkeypatch):
    """While `full` is set, no journal can be written."""
    state, append = SimpleNamespace(full=False, refused=threading.Event(), writes=0, positions=0), Log.append

    def unless_full(log, entries, **options):
        if "journals" in log.folder.parts:
            if state.full:
                state.refused.set()
                raise OSError(errno.ENOSPC, "No space left on device")
            state.writes += 1
            state.positions += sum("position" in metadata for metadata, *_ in entries)
        return append(log, entries, **options)

    monkeypatch.setattr(Log, "append", unless_full)
    return state


@pytest.fixture
def cluster(restart):
    started = MockCluster()
    started.call("topic_create", b"fixes", 4, 1)
    yield started
    restart.crash()
    started.close()


@pytest.fixture
def broker(tmp_path_factory, restart):
    started = Mosquitto(tmp_path_factory.mktemp("broker"))
    yield started
    restart.crash()
    started.stop()


@pytest.fixture
def site():
    """Answers with its `body`."""
    state = SimpleNamespace(body=[], asked=[])

    async def handle(request):
        state.asked.append(dict(request.query))
        return web.json_response(state.body)

    with web_server(handle) as state.url:
        yield state


def test_kafka_commits_nothing_that_is_not_on_the_disk(restart, cluster, disk):
    service = restart(kafka.source(cluster), FIX)
    kafka.send(cluster, *range(4))
    written(service, 4, "n")
    disk.full = True
    kafka.send(cluster, *range(4, 8))
    assert disk.refused.wait(30)
    restart.crash()  # leaving the group commits all that may be
    assert kafka.committed(cluster) == 4
    disk.full = False
    assert sorted(written(restart(kafka.source(cluster), FIX), 8, "n")) == list(range(8))
    until(lambda: kafka.committed(cluster) == 8)


@pytest.mark.parametrize("start", ["earliest", "latest"])
def test_kafka_repeats_nothing_after_a_crash_before_the_commit(restart, cluster, monkeypatch, start):
    source = kafka.source(cluster, start=start)
    with monkeypatch.context() as patch:
        patch.setattr(pending_messages.PendingMessages, "due", lambda *_: [])
        service = restart(source, FIX)
        kafka.send(cluster, *range(6))
        written(service, 6, "n")
        restart.crash()
    assert kafka.committed(cluster) == 0
    kafka.send(cluster, 6, 7)
    service = restart(source, FIX)
    until(lambda: kafka.committed(cluster) == 8)
    assert sorted(written(service, 8, "n")) == list(range(8))


def test_kafka_reads_a_topic_that_was_made_anew(restart, cluster, monkeypatch):
    monkeypatch.setenv("BROKERS", cluster.brokers)
    source = kafka.source(cluster, brokers="${BROKERS}")
    kafka.send(cluster, *range(8))
    written(restart(source, FIX), 8, "n")
    with contextlib.closing(MockCluster()) as other:
        other.call("topic_create", b"fixes", 4, 1)
        kafka.send(other, 8, 9, 10, partition=0)  # more than the old one had there
        kafka.send(other, 11, partition=1)
        monkeypatch.setenv("BROKERS", other.brokers)
        found = written(restart(source, FIX), 12, "n")
        restart.crash()
    assert sorted(found) == list(range(12))


@mqtt.VERSIONS
def test_mqtt_acknowledges_nothing_that_is_not_on_the_disk_and_keeps_its_session(restart, broker, disk, version):
    source = gs.inputs.Mqtt(topics="bus", version=version, **broker.login)
    service = restart(source, FIX)
    mqtt.send(broker, "bus", 0, 1)
    written(service, 2, "n")
    disk.full = True
    mqtt.send(broker, "bus", 2, 3)
    assert disk.refused.wait(30)
    restart.crash()
    disk.full = False
    mqtt.send(broker, "bus", 4)
    assert written(restart(source, FIX), 5, "n") == [0, 1, 2, 3, 4]


def test_mqtt_messages_share_their_writes(restart, broker, disk):
    source = gs.inputs.Mqtt(topics="bus", **broker.login)
    restart(source, FIX)
    service = restart(source, FIX, lambda: mqtt.send(broker, "bus", *range(1_000)))
    assert written(service, 1_000, "n") == list(range(1_000))
    assert disk.writes < 200


def test_a_file_stays_until_its_records_are_on_the_disk(restart, folder, disk):
    (inbox := folder / "in").mkdir()
    source = gs.inputs.Folder("in", every="5ms", settle="10ms", delete=True)
    service = restart(source)
    (inbox / "a.csv").write_text("id,n\na,1\n")
    written(service, 1, "n")
    until(lambda: not (inbox / "a.csv").exists() and disk.positions >= 2)
    disk.full = True
    (inbox / "a.csv").write_text("id,n\na,1\nb,2\n")  # a new file, though it begins as the last one did
    until(lambda: health(service, "feed") == "blocked")
    restart.crash()
    assert (inbox / "a.csv").exists()
    disk.full = False
    assert written(restart(source), 3, "n") == [1, 1, 2]
    until(lambda: not (inbox / "a.csv").exists())


def test_a_restart_neither_repeats_nor_skips_files_or_lines(restart, folder):
    (inbox := folder / "in").mkdir()
    (inbox / "done.csv").write_text("id,n\na,1\n")
    (inbox / "bad.xyz").write_text("nonsense")
    (inbox / "log.csv").write_text("id,n\nb,2\nc,3")
    source = gs.inputs.Folder("in", every="5ms", settle="10ms")

    def grow():
        with (inbox / "log.csv").open("a") as file:
            file.write("0\nd,4\n")
        (inbox / "done.csv").rename(inbox / "renamed.csv")
        (inbox / "new.csv").write_text("id,n\ne,5\n")

    assert sorted(written(restart(source), 3, "n")) == [1, 2]
    service = restart(source, meanwhile=grow)
    assert sorted(written(service, 6, "n")) == [1, 2, 4, 5, 30]
    assert len(service.rejects()) == 1


@pytest.mark.slow
@pytest.mark.long
def test_files_come_once_through_kills(folder):
    (inbox := folder / "in").mkdir()
    (folder / "s.yaml").write_text("""
definitions: {row: {fields: {id: string, n: long}}}
inputs: {feed: {type: folder, path: in, move_to: done, every: 5ms, settle: 5ms, definition: row}}
outputs: {out: {type: file, from: feed, path: out.jsonl}}
""")
    command, chance, files = (
        [sys.executable, "-m", "geostreamz", "run", "s.yaml", "--state", "state"],
        random.Random(1),
        0,
    )

    def moved():
        return len(list(folder.glob("done/*")))

    for last in (False, False, False, True):
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            try:
                enough = files + chance.randint(1, 30)

                def feed(enough=enough):
                    nonlocal files
                    if files < enough + 30:
                        rows = "".join(f"a,{n}\n" for n in range(files * 100, files * 100 + 100))
                        (inbox / f"{files:04}.csv").write_text("id,n\n" + rows)
                        files += 1
                    return moved() >= enough

                until(feed, 60)
                if last:
                    until(lambda: moved() == files)
                    process.terminate()
                    assert process.wait(30) == 0
            finally:
                process.kill()
    assert sorted(lines_out("n")) == list(range(files * 100))


def test_a_poll_goes_on_from_its_cursor_and_writes_only_news(restart, site, disk, folder, monkeypatch):
    monkeypatch.setenv("KEY", "sesame")
    source = gs.inputs.Poll(site.url, every="10ms", params={"since": "{cursor}", "key": "${KEY}"}, cursor_field="n")
    site.body = [{"id": "a", "n": 6}, {"id": "b", "n": 7}]
    written(restart(source), 2, "id")
    more(site.asked, 5)
    before = disk.positions
    more(site.asked, 5)
    assert disk.positions == before
    restart.crash()
    [journal] = folder.glob("state/journals/*")
    stored = [
        json.loads(entry.metadata["position"][1]) for entry, *_ in read_log(journal) if "position" in entry.metadata
    ]
    position = bookmark.Bookmark(SimpleNamespace(context=SimpleNamespace(position=stored[-1])), None).last()
    assert position["cursor"] == 7
    assert "sesame" not in json.dumps(position)
    site.body, first = [{"id": "b", "n": 7}, {"id": "c", "n": 7}], len(site.asked)
    service = restart(source)
    more(site.asked)
    assert written(service, 3, "id") == ["a", "b", "c"]
    assert site.asked[first]["since"] == "7"


def test_a_snapshot_tells_what_changed_while_the_service_was_down(restart, site):
    def features(**places):
        shapes = {name: {"type": "Point", "coordinates": [x, 0.1]} for name, x in places.items()}
        found = [
            {"type": "Feature", "properties": {"id": name, "t": NOON}, "geometry": shape}
            for name, shape in shapes.items()
        ]
        return {"type": "FeatureCollection", "features": found}

    definition = gs.Definition("d", fields={"id": "string", "t": "date", "at": "geometry"}, geometry="at")
    source = gs.inputs.Poll(site.url, every="10ms", format="geojson", snapshot=True, key="id")
    site.body = features(a=1, b=2, c=3.25)
    written(restart(source, definition), 3, "id")
    service = restart(source, definition, lambda: setattr(site, "body", features(a=1, b=9, d=4)))
    more(site.asked)
    found = written(service, 6, "id", "change", "t", "at")
    assert [item[:2] for item in found[3:]] == [("b", "changed"), ("d", "added"), ("c", "removed")]
    assert found[-1][2:] == ("2024-01-01T12:00:00Z", {"type": "Point", "coordinates": [3.25, 0.1]})


@pytest.mark.parametrize("options", [{"incremental": "t"}, {"incremental": "id"}, {"snapshot": True}, {}])
def test_after_a_restart_only_the_third_row_comes_though_it_has_the_seconds_time(restart, disk, options):
    layer = FakeLayer()
    layer.add(id="a", n=1, t=NOON - 500_000)
    layer.add(id="b", n=2, t=NOON)
    with web_server(layer.handle) as url:
        source = gs.inputs.FeatureLayer(url + PATH, every="10ms", **options)
        written(restart(source), 2, "n")
        service = restart(source, meanwhile=lambda: layer.add(id="c", n=3, t=NOON))
        more(layer.requests, 8)
        assert written(service, 3, "n") == [1, 2, 3]
        before = disk.positions
        more(layer.requests, 8)
        assert disk.positions == before
        restart.crash()


@pytest.fixture
def nearly_full(monkeypatch):
    monkeypatch.setattr(StateFolder, "is_nearly_full", lambda _: flag.is_set())
    flag = threading.Event()
    return flag


def test_a_sender_is_told_to_come_back_while_the_disk_is_full(restart, nearly_full, monkeypatch):
    monkeypatch.setattr(input, "SECONDS_FOR_ROOM", 0.05)
    service = restart(gs.inputs.Http(port=(port := free_port())), FIX)
    nearly_full.set()
    client, sent = Client(f"http://127.0.0.1:{port}", None), 0
    while (reply := client.ask("POST", "/", line(sent))).status == 200:
        sent += 1
    assert (reply.status, reply.headers["Retry-After"], health(service, "feed")) == (503, "5", "blocked")
    nearly_full.clear()
    until(lambda: fetch(f"http://127.0.0.1:{port}", line(sent))[0] == 200)
    assert written(service, sent + 1, "n") == list(range(sent + 1))


def test_a_sender_does_not_wait_for_ever_for_a_write(restart, disk, monkeypatch):
    monkeypatch.setattr(input, "SECONDS_TO_STORE", 0.05)
    restart(gs.inputs.Http(port=(port := free_port())), FIX)
    disk.full = True
    assert fetch(f"http://127.0.0.1:{port}", line(0))[0] == 503


def test_lines_wait_and_datagrams_are_counted_while_the_disk_is_full(restart, nearly_full):
    for model, kind in ((gs.inputs.Tcp, socket.SOCK_STREAM), (gs.inputs.Udp, socket.SOCK_DGRAM)):
        service = restart(model(port=(port := free_port())), FIX)
        nearly_full.set()
        service.push("feed", json.loads(line(0)))
        until(lambda service=service: health(service, "feed") == "blocked")
        with socket.socket(type=kind) as sender:
            sender.connect(("127.0.0.1", port))
            sender.send(line(1))
            if model is gs.inputs.Udp:
                until(lambda service=service: any("being lost" in notice for notice in service.notices()))
            nearly_full.clear()
            if model is gs.inputs.Tcp:
                assert written(service, 2, "n") == [0, 1]
    until(lambda: len(service.rejects()))
    assert service.rejects()["record"].tolist() == ["1 datagrams"]
