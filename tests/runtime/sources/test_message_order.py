"""The records of one file, message or poll are put in time order. Separate messages keep their order of arrival."""

import asyncio
import json
import os
import random
import threading
from types import SimpleNamespace
from urllib.request import urlopen

import pandas as pd
import pytest
import streamz
from aiohttp import web

import geostreamz as gs
from geostreamz.connectors.base import bookmark
from geostreamz.connectors.folder import new_records
from geostreamz.formats.decode import files, sorting
from geostreamz.formats.live_records import LongMessage
from tests.runtime.restarts import INTAKES, Flaky
from tests.scenes import FIX, INSIDE, OUTSIDE, at, boxes, fix, until
from tests.servers import free_port, web_server


def shuffled(count, seed=1, bad=()):
    """Return fixes with many equal times. Those at the positions `bad` are off the globe."""
    chance = random.Random(seed)
    return [fix(chance.randrange(count // 3 + 1), n=n, y=95.0 if n + 1 in bad else 0.5) for n in range(count)]


def by_time(*messages):
    return [each["n"] for records in messages for each in sorted(records, key=lambda each: each["t"]) if each["y"] < 90]


def as_bytes(records, form):
    if form == "csv":
        return pd.DataFrame(records).to_csv(index=False).encode()
    texts = [json.dumps(each, default=str) for each in records]
    return (f"[{','.join(texts)}]" if form == "json" else "\n".join(texts) + "\n").encode()


def started(service, source):
    memory = service.input(source, FIX, name="feed").output(gs.outputs.Memory(last=1_000_000))
    service.start()
    return memory


def numbers(service, memory, records):
    until(lambda: service.stats().loc["feed", "in"] >= records)
    service.flush()
    return memory.to_pandas()["n"].tolist()


@pytest.fixture(params=["memory", "journal"])
def build(request, folder):
    made = []

    def service(**options):
        state = folder / "state" if request.param == "journal" else False
        made.append(gs.Service(request.node.nodeid, state=state or False, **options))
        return made[-1]

    yield service
    for each in made:
        each.stop(drain=False)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(files, "BLOCK_SIZE", 2000)
    monkeypatch.setattr(sorting, "RUN_BYTES", 5000)
    monkeypatch.setattr(sorting, "PIECE_ROWS", 16)
    monkeypatch.setattr(new_records, "MOST_AS_A_MESSAGE", 20)
    monkeypatch.setattr(bookmark, "MOST_ROWS_WAITING", 1)


def drop(folder, name, data, *, is_old=True):
    (folder / "in").mkdir(exist_ok=True)
    (draft := folder / "draft").write_bytes(data)
    if is_old:
        os.utime(draft, (1, 1))
    draft.rename(folder / "in" / name)


def inbox(**options):
    return gs.inputs.Folder("in", every="5ms", settle="5ms", **options)


def test_a_file_with_its_newest_row_first_gives_every_transition(build, folder):
    records = [fix(t, INSIDE if t // 2 % 2 == 0 else OUTSIDE) for t in range(100)]
    drop(folder, "a.csv", as_bytes(records[::-1], "csv"))
    service = build()
    memory = (
        service.input(inbox(), FIX, name="feed")
        .geofence(boxes(H=0), name="fence")
        .output(gs.outputs.Memory(last=10_000))
    )
    service.start()
    until(lambda: service.stats().loc["feed", "in"] == 100)
    service.flush()
    assert len(memory.to_pandas()) == 50


@pytest.mark.slow
@pytest.mark.parametrize("batch_rows", [1, 7, 10_000])
@pytest.mark.parametrize("way", ["dicts", "frame", "emit", "json", "jsonl", "csv"])
def test_each_message_is_sorted_alone_and_rejects_keep_their_positions(build, way, batch_rows):
    size = 150 if batch_rows > 1 else 12
    messages = [shuffled(size, 1, bad=(2, size)), shuffled(1, 2), shuffled(9, 3, bad=(1,))]
    service, stream, port = build(batch_rows=batch_rows), streamz.Stream(), free_port()
    sources = {"dicts": gs.inputs.Push(), "frame": gs.inputs.Push(), "emit": gs.inputs.Streamz(stream)}
    memory = started(service, sources.get(way) or gs.inputs.Http(port=port, format=way))
    for records in messages:
        if way == "emit":
            stream.emit(records)
        elif way in sources:
            service.push("feed", pd.DataFrame(records) if way == "frame" else records)
        else:
            urlopen(f"http://127.0.0.1:{port}", as_bytes(records, way)).close()
    assert numbers(service, memory, size + 10) == by_time(*messages)
    assert service.rejects()["position"].tolist() == [2, size, size + 2]


@pytest.mark.parametrize("batch_rows", [7, 10_000])
@pytest.mark.parametrize("form", ["json", "jsonl", "csv"])
def test_messages_that_are_decoded_together_stay_apart(build, form, batch_rows):
    chance = random.Random(5)
    messages = [shuffled(chance.choice([1, 1, 2, 30]), seed) for seed in range(20)]
    for records in messages:
        records[0]["t"] = at(chance.randrange(20))
    service = build(batch_rows=batch_rows)
    memory = started(service, Flaky())
    decoder = gs.inputs.Udp(port=1, format=form).format.decoder()
    INTAKES[-1].put_all(decoder.messages([as_bytes(each, form) for each in messages], FIX), None)
    assert numbers(service, memory, sum(map(len, messages))) == by_time(*messages)


@pytest.mark.parametrize("form", ["jsonl", "csv"])
def test_the_lines_of_a_stream_are_messages_of_their_own(service, form):
    memory = started(service, Flaky())
    decoder = gs.inputs.Udp(port=1, format=form).format.decoder()
    INTAKES[-1].put_all(decoder.stream(as_bytes(shuffled(200), form), FIX), None)
    assert numbers(service, memory, 200) == list(range(200))


def test_a_post_that_was_journalled_as_it_came_is_sorted_after_a_crash(runs, no_periodic_checkpoints):
    records, source = shuffled(300), gs.inputs.Http(port=(port := free_port()), format="jsonl")
    runs.start(source=source)
    urlopen(f"http://127.0.0.1:{port}", body := as_bytes(records, "jsonl")).close()
    runs.crash()
    assert any(body in path.read_bytes() for path in runs.state.rglob("*.segment"))
    runs.start(source=source, batch_rows=7)
    assert runs.rows()["n"].tolist() == by_time(records)


def test_the_pages_of_a_poll_are_sorted_together(build):
    records = shuffled(60)

    async def answer(request):
        page = int(request.query["page"])
        return web.Response(body=as_bytes(records[20 * (page - 1) : 20 * page], "json"))

    service = build(batch_rows=7)
    with web_server(answer) as url:
        memory = started(service, gs.inputs.Poll(url, paging="page"))
        assert numbers(service, memory, 60) == by_time(records)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["csv", "jsonl", "json"])
@pytest.mark.parametrize("order", ["shuffled", "rising"])
def test_files_of_many_chunks_are_sorted_one_by_one(build, folder, small_chunks, form, order):
    bad = (1, 2, 77, *range(300, 345), 600)
    first, second = shuffled(600, 1, bad), shuffled(15, 2, (3,))
    for number, record in enumerate(first if order == "rising" else ()):
        record["t"] = at(number // 2)
    drop(folder, f"a.{form}", as_bytes(first, form))
    drop(folder, f"b.{form}", as_bytes(second, form))
    service = build(batch_rows=50)
    assert numbers(service, started(service, inbox()), 615) == by_time(first, second)
    assert service.rejects()["position"].tolist() == [*bad, 603]


@pytest.mark.parametrize("parts", [1, 4, 9])
def test_a_crash_within_a_sorted_file_neither_loses_nor_repeats(runs, folder, small_chunks, monkeypatch, parts):
    records, more = shuffled(600, bad=(5, 250, 599)), shuffled(40, 2)
    drop(folder, "a.jsonl", as_bytes(records, "jsonl"))
    monkeypatch.setattr(gs.inputs.Reception, "room", room_for(parts, taken := SimpleNamespace(parts=0)))

    def logged(flow):
        flow.output(gs.outputs.File("out.csv"))
        flow.rejects.output(gs.outputs.File("rejects.csv"))
        return flow

    runs.start(logged, inbox())
    until(lambda: taken.parts > parts)
    assert 0 < len(until(lambda: runs.rows()["n"].tolist())) < 597
    runs.crash()
    taken.parts = -1_000_000
    drop(folder, "a.jsonl", as_bytes(records + more, "jsonl"))
    runs.start(logged, inbox())
    until(lambda: len(pd.read_csv("out.csv")) >= 637)
    runs.service.stop()
    assert pd.read_csv("out.csv")["n"].tolist() == by_time(records, more)
    assert pd.read_csv("rejects.csv")["position"].tolist() == [5, 250, 599]


def room_for(parts, taken):
    """Return a `Reception.room` that never returns once it has been asked so often."""

    async def room(reception):
        taken.parts += 1
        if taken.parts > parts:
            await asyncio.Event().wait()

    return room


def test_a_newest_first_file_waits_whole_for_a_last_line_with_no_end(service, folder):
    records = [fix(10 - n, n=n) for n in range(10)]
    drop(folder, "a.csv", as_bytes(records, "csv").strip(), is_old=False)
    assert numbers(service, started(service, inbox(settle_unfinished="300ms")), 10) == by_time(records)


def test_an_edit_between_the_parts_of_a_long_message_neither_loses_nor_repeats():
    records = shuffled(40, bad=(3, 30))
    message, anywhere = LongMessage(records, 0, 2**62), FIX.copy(geometry=None)
    parts = [
        message.part(0, 20, FIX).for_definition(FIX),
        message.part(20, 40, anywhere).for_definition(anywhere).moved(20),
    ]
    found = [n for part in parts for n in part.data["n"].to_pylist()]
    assert found.pop(28) == 29
    assert (found, [each.position for each in parts[0].refused]) == (by_time(records), [3])


def test_an_edit_of_the_definition_within_a_sorted_file_reads_the_rest_anew(service, folder, small_chunks, monkeypatch):
    records, is_edited, room = shuffled(600), threading.Event(), gs.inputs.Reception.room
    drop(folder, "a.jsonl", as_bytes([each | {"more": 7} for each in records], "jsonl"))

    async def after_the_edit(reception):
        while service.stats().loc["feed", "in"] and not is_edited.is_set():
            await asyncio.sleep(0.005)
        await asyncio.sleep(0.005)
        await room(reception)

    monkeypatch.setattr(gs.inputs.Reception, "room", after_the_edit)
    for definition in (FIX, FIX.with_fields({"more": "long"})):
        service.input(inbox(), definition, name="feed").output(gs.outputs.File("out.csv"))
        service.start()
        until(lambda: service.stats().loc["feed", "in"])
    is_edited.set()
    until(lambda: service.stats().loc["feed", "in"] >= 600)
    service.stop()
    found = pd.read_csv("out.csv")
    assert (found["n"].tolist(), found["more"].iloc[-1]) == (by_time(records), 7)
