"""Outputs that workers write."""

import json
import os
import time

import pandas as pd
import pytest
from aiohttp import web

import geostreamz as gs
from geostreamz.cluster.driver import pipeline, receivers
from geostreamz.connectors.history.writer import HistoryWriter
from geostreamz.connectors.http.webhook import WebhookWriter
from geostreamz.connectors.kafka.output import KafkaWriter
from geostreamz.connectors.postgis.output import PostgisWriter
from tests.cluster.clusters import as_archive, by_track, kill, scale_to, scaler
from tests.commands import Command
from tests.connectors.databases.conftest import server, sql  # noqa: F401
from tests.connectors.databases.postgres import PASSWORD
from tests.connectors.test_kafka import cluster, written  # noqa: F401
from tests.scenes import FIX, boxes, fix, real_week, until
from tests.servers import web_server

DAYS = pd.DataFrame([fix(n * 200, n % 3 * 4.5, id=f"t{n % 17}", n=n) for n in range(3_000)])


@pytest.fixture
def written_here(monkeypatch):
    """The rows of each write that the driver makes."""
    sizes = []
    for kind in (HistoryWriter, WebhookWriter, KafkaWriter, PostgisWriter):

        def write(writer, batch, real=kind.write):
            sizes.extend([len(batch)] * bool(len(batch)))
            return real(writer, batch)

        monkeypatch.setattr(kind, "write", write)
    return sizes


def to_history(name, source, **options):
    service = gs.Service(name, **options)
    service.input(source, FIX, name="feed").motion().output(gs.outputs.History(name), name="out")
    return service


def assert_same_history(found, expected):
    found, expected = gs.History(found), gs.History(expected)
    pd.testing.assert_frame_equal(by_track(found.between()), by_track(expected.between()))
    pd.testing.assert_frame_equal(by_track(found.at("2100-01-01")), by_track(expected.at("2100-01-01")))


def test_a_history_has_each_row_once_through_a_loss_and_a_move(client, folder, written_here, monkeypatch, assignments):
    monkeypatch.setattr(pipeline, "SNAPSHOT_SECONDS", 0.2)
    source, scale = as_archive(DAYS, folder / "archive"), scaler(monkeypatch)
    service = to_history("there", source, batch_rows=6)
    service.start(cluster=gs.Cluster("1:3", dask=client, start_with=3))
    until(lambda: service.stats().loc["out", "in"] > 500)
    kill(client, service.workers()[1])
    until(lambda: service.stats().loc["out", "in"] > 1_000)
    scale_to(1, scale, assignments)(service)
    assert service.wait(60)
    assert (service.stats().loc["out", "out"], written_here) == (3_000, [])
    to_history("here", source).run()
    assert_same_history("there", "here")
    names = [
        sorted(path.relative_to(name) for path in folder.joinpath(name).relative_to(folder).rglob("_*"))
        for name in ("there", "here")
    ]
    assert names[0] == names[1]
    to_history("there", source).run(cluster=client)
    assert_same_history("there", "here")


def test_of_rows_with_one_time_that_workers_wrote_in_turn_the_last_is_newest(client, folder, monkeypatch, pools):
    service, scale, tracks = gs.Service("ties", state=False), scaler(monkeypatch), list("abcdefghijkl")
    service.input(gs.inputs.Push(), FIX, name="feed").filter("n >= 0").output(gs.outputs.History("past"))
    service.start(cluster=gs.Cluster("1:3", dask=client, start_with=3))
    for turn, count in enumerate([3, 2, 3]):
        if turn:
            scale(service, count)
        until(lambda count=count: [len(user.workers) for user in pools[0].users.copy()] == [count])
        service.push("feed", [fix(0, 1.0, id=track, n=turn) for track in tracks[: 12 - 4 * turn]])
        service.flush()
    service.stop()
    assert list(folder.glob("past/*/_newest*"))
    assert by_track(gs.History("past").at("2100-01-01"))["n"].tolist() == [2] * 4 + [1] * 4 + [0] * 4


def test_the_driver_writes_a_history_that_workers_do_not_see(client, folder, monkeypatch):
    share = HistoryWriter.share
    monkeypatch.setattr(HistoryWriter, "share", lambda *given: ("elsewhere", *share(*given)[1:]))
    (service := to_history("there", gs.inputs.Frame(DAYS))).run(cluster=client)
    to_history("here", gs.inputs.Frame(DAYS)).run()
    assert_same_history("there", "here")
    assert "out: the driver writes it, because a worker cannot: it does not see" in service.notices()[-1]


@pytest.mark.server
@pytest.mark.parametrize("data", ["made up", "real week"])
@pytest.mark.sweep(2)
def test_a_driver_that_is_killed_goes_on_with_other_workers(request, folder, monkeypatch, data):
    events = DAYS if data == "made up" else real_week(request.getfixturevalue("real_data"))
    source = as_archive(events, folder / "archive")
    slowly = f"def there(rows): return time.sleep(len(rows) * 15 / {len(events)}) or rows[[]]"
    (folder / "pace.py").write_text(f"import time\ndef here(rows): return rows[[]]\n{slowly}")
    monkeypatch.syspath_prepend(folder)
    for name in ("here", "there"):
        service = gs.Service(name)
        moving = service.input(source, FIX).apply(f"pace:{name}", adds={}).motion()
        moving.output(gs.outputs.History(name))
        moving.track_gap("10min").output(gs.outputs.File(f"{name}.csv"))
        service.save(f"{name}.yaml")
    gs.Service.load("here.yaml").run()

    def rows():
        return len(gs.History("there").between()) if (folder / "there/_history.json").exists() else 0

    for workers, share in [(2, 0.1), (3, 0.4)]:
        with Command("run", "there.yaml", "--state", "state", "--workers", workers):
            until(lambda share=share: time.sleep(0.1) or rows() > share * len(events), 120)
        assert rows() < len(events)
    with Command("run", "there.yaml", "--state", "state") as command:
        assert command.process.wait(120) == 0
    assert_same_history("there", "here")
    assert (folder / "there.csv").read_text() == (folder / "here.csv").read_text()


def test_a_webhook_is_called_by_workers_and_by_the_driver_during_an_outage(client, service, written_here, monkeypatch):
    monkeypatch.setattr(receivers, "SECONDS_TO_TRY_AGAIN", 0)
    statuses, taken = [200], []

    async def answer(request):
        row = await request.json()
        status = 422 if row["n"] == 99 else statuses[-1]
        taken.extend([row] * (status == 200))
        return web.Response(status=status)

    def push(n):
        service.push("feed", [fix(n, id=track, n=n) for track in "abcdefgh"])

    with web_server(answer) as url:
        service.input(gs.inputs.Push(), FIX, name="feed").motion().output(gs.outputs.Webhook(url), name="out")
        service.start(cluster=client)
        push(0)
        service.flush()
        assert (len(taken), written_here) == (8, [])
        statuses.append(503)
        push(1)
        push(2)
        until(lambda: service.stats().loc["out", "health"] == "failed")
        statuses.append(200)
        service.flush()
        sent = iter(range(3, 90))
        until(lambda: written_here.clear() or push(next(sent)) or service.flush() or not written_here)
        push(99)
        service.flush()
    count = next(sent)
    assert by_track(pd.DataFrame(taken))["n"].tolist() == list(range(count)) * 8
    assert service.stats().loc["out", ["in", "rejected", "out"]].tolist() == [8 * count + 8, 8, 8 * count]
    assert [json.loads(record)["id"] for record in service.rejects()["record"]] == list("abcdefgh")


def test_kafka_gets_the_same_messages_and_ids_from_workers(client, cluster, written_here):  # noqa: F811
    def run(workers):
        service, before = gs.Service("to kafka"), {(own.partition(), own.offset()) for own in written(cluster)}
        fences = gs.Geofences({"A": boxes(A=0)["A"].shape, "B": boxes(A=0)["A"].shape})
        visits = service.input(gs.inputs.Frame(DAYS[:300]), FIX).geofence(fences, expire_after="1h")
        for name, key in (("by_track", None), ("by_fence", "fence")):
            visits.output(gs.outputs.Kafka(brokers=cluster.brokers, topic="fixes", key=key), name=name)
        service.run(cluster=workers)
        new = [own for own in written(cluster) if (own.partition(), own.offset()) not in before]
        return by_track(pd.DataFrame([{"id": own.key(), "value": own.value(), "row": own.headers()} for own in new]))

    found = run(client)
    assert len(found) > 300
    assert written_here == []
    pd.testing.assert_frame_equal(found, run(None))


@pytest.mark.parametrize("mode", ["latest", "append"])
def test_a_table_of_the_latest_rows_is_written_by_workers(client, service, sql, written_here, monkeypatch, mode):  # noqa: F811
    monkeypatch.setenv("FLEET_PASSWORD", PASSWORD)
    client.run(lambda: os.environ.update(FLEET_PASSWORD=PASSWORD))
    service.input(gs.inputs.Frame(DAYS), FIX).motion().output(sql.output(mode=mode, password="${FLEET_PASSWORD}"))
    service.run(cluster=client)
    numbers = [n for (n,) in sql("SELECT n FROM work.fixes ORDER BY n")]
    assert (numbers, sum(written_here)) == (
        ([*range(2_983, 3_000)], 0) if mode == "latest" else ([*range(3_000)], 3_000)
    )


def test_a_secret_that_is_written_out_does_not_go_to_workers_in_the_clear(client, service, written_here):
    async def answer(request):
        return web.Response()

    with web_server(answer) as url:
        hook = gs.outputs.Webhook(url, headers={"Authorization": "Bearer written-out"}, batch=100)
        service.input(gs.inputs.Frame(DAYS[:50]), FIX).motion().output(hook)
        service.run(cluster=client)
    assert sum(written_here) == 50
    assert "would go to them in the clear" in service.notices()[-1]
