"""A journal keeps a large post or a lone record as it came, and others typed. No one can tell from what comes out."""

import json
import random
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.error import HTTPError
from urllib.request import urlopen

import pandas as pd
import pytest

import geostreamz as gs
from geostreamz.formats.bodies import read_body
from tests.runtime.restarts import INTAKES, Flaky, contents
from tests.scenes import FIX, fix
from tests.servers import free_port

pytestmark = pytest.mark.usefixtures("no_periodic_checkpoints")
LOCAL = gs.Definition(
    "local",
    fields={
        "id": "string",
        "when": {"type": "date", "column": "t", "format": "%d/%m/%Y %H:%M", "timezone": "Europe/Oslo"},
        "x": "double",
        "y": "double",
        "n": {"type": "long", "nulls": [511]},
    },
    track_id="id",
    time="when",
    geometry={"x": "x", "y": "y"},
)
FORMATS = {
    "json": "json",
    "jsonl": "jsonl",
    "csv": {"type": "csv", "delimiter": ";", "encoding": "cp1252"},
}


def some_records(count, seed=7):
    chance = random.Random(seed)
    times = ["01/02/2024 10:30"] * 20 + ["never", "01/02/2999 10:30"]
    return [
        {
            "id": chance.choice(["Æ", "007"]),
            "t": chance.choice(times),
            "x": 1.5,
            "y": chance.choice([2.5] * 20 + [95.0]),
            "n": chance.choice([number] * 5 + [511]),
        }
        for number in range(count)
    ]


def as_body(records, form="json"):
    if form == "csv":
        return pd.DataFrame(records).to_csv(sep=";", index=False).encode("cp1252")
    return "\n".join(json.dumps(each, default=str) for each in records).encode()


def post(port, records, sizes, form="json"):
    """Return the bodies that the records went in."""
    bodies, left = [], list(records)
    while left:
        size = sizes[len(bodies) % len(sizes)]
        bodies.append(as_body(left[:size], form))
        urlopen(f"http://127.0.0.1:{port}", bodies[-1]).close()
        del left[:size]
    return bodies


def post_in_one_packet(port, body):
    """A lone record is kept as it came only if it comes with its headers, which urllib sends apart."""
    with socket.create_connection(("127.0.0.1", port)) as connection, connection.makefile("rb") as answer:
        connection.sendall(b"POST / HTTP/1.0\r\nHost: 127.0.0.1\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
        assert b" 200 " in answer.readline()


def on_disk(runs, text):
    return any(text in data for data in contents(runs.state / "journals").values())


def outcome(runs):
    rows, rejects = runs.rows(), runs.service.rejects()
    assert runs.service.stats().loc["feed", "queued"] == 0
    return rows.to_csv(), rejects[["position", "reason", "record"]].to_csv()


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("batch_rows", [450, 50_000])
def test_posts_give_what_they_give_with_no_journal_and_again_after_a_crash(runs, service, form, batch_rows):
    records, source = some_records(2_000), gs.inputs.Http(port=free_port(), format=FORMATS[form])
    runs.start(source=source, definition=LOCAL, batch_rows=batch_rows)
    bodies = post(source.port, records, [300, 7, 400, 200, 500], form)
    live = outcome(runs)
    assert on_disk(runs, bodies[0])
    runs.crash()
    runs.start(source=source, definition=LOCAL)
    assert outcome(runs) == live
    runs.crash()
    plain = service.input(source, LOCAL, name="feed").output(gs.outputs.Memory(last=10_000))
    service.start()
    post(source.port, records, [2_000], form)
    service.flush()
    assert (plain.to_pandas().to_csv(), service.rejects()[["position", "reason", "record"]].to_csv()) == live
    assert 100 < len(service.rejects()) < 500


@pytest.mark.slow
@pytest.mark.parametrize(
    "edited",
    [LOCAL.with_fields({"n": "short", "new": "string"}), LOCAL.with_fields({"id": "long"}), FIX],
    ids=["new field", "new type", "other time"],
)
def test_after_an_edit_large_posts_give_what_small_ones_give(runs, tmp_path, edited):
    found = []
    for size in (300, 30):
        runs.state = tmp_path / str(size)
        runs.start(source=gs.inputs.Http(port=(port := free_port()), format=FORMATS["csv"]), definition=LOCAL)
        bodies = post(port, some_records(600), [size], "csv")
        assert on_disk(runs, bodies[0]) == (size == 300)
        runs.crash()
        runs.start(source=gs.inputs.Http(port=port, format="xml", max_ahead="365000d"), definition=edited)
        found.append(outcome(runs))
        assert runs.service.stats().loc["feed", "in"] == 600
        runs.crash()
    assert found[0] == found[1]


@pytest.mark.parametrize("way", ["post", "push"])
def test_lone_records_keep_their_order_and_give_the_same_after_a_crash(runs, service, way):
    records = [record | {"t": f"01/02/2024 10:{59 - n}"} for n, record in enumerate(some_records(40))]
    records[5]["t"], records[9]["y"] = "never", 95.0
    source = gs.inputs.Http(port=free_port()) if way == "post" else gs.inputs.Push()

    def send(to):
        for record in records:
            post_in_one_packet(source.port, as_body([record])) if way == "post" else to.push("feed", record)

    send(runs.start(source=source, definition=LOCAL))
    live = outcome(runs)
    assert on_disk(runs, b"01/02/2024 10:59")
    runs.crash()
    runs.start(source=source, definition=LOCAL)
    assert outcome(runs) == live
    runs.crash()
    plain = service.input(source, LOCAL, name="feed").output(gs.outputs.Memory(last=100))
    service.start()
    send(service)
    service.flush()
    assert plain.to_pandas().to_csv() == live[0]
    assert plain.to_pandas()["when"].is_monotonic_decreasing


def test_each_of_many_senders_gets_the_answer_to_its_own_request(runs):
    runs.start(source=gs.inputs.Http(port=(port := free_port())))
    sound = [as_body([fix(n, n=n)]) for n in range(200)]
    bodies = [*sound, *[b'{"id": }'] * 20, *[as_body([fix(0, n=-1)]) * 2] * 20]
    random.Random(3).shuffle(bodies)

    def answer(body):
        try:
            with urlopen(f"http://127.0.0.1:{port}", body) as response:
                return json.load(response)["received"]
        except HTTPError as error:
            with error:
                return error.code

    with ThreadPoolExecutor(32) as senders:
        answers = list(senders.map(answer, bodies))
    assert answers == [1 if body in sound else 400 if body == b'{"id": }' else 2 for body in bodies]
    rows = runs.rows()["n"].tolist()
    assert sorted(rows) == [-1] * 40 + list(range(200))
    runs.crash()
    runs.start(source=gs.inputs.Http(port=port))
    assert runs.rows()["n"].tolist() == rows


def test_a_lone_record_with_a_field_that_is_left_out_stays_off_the_disk(runs):
    service = runs.start(source=gs.inputs.Http(port=(port := free_port())))
    post(port, [fix(0) | {"driver": "private"}], [1])
    service.push("feed", fix(1) | {"driver": "private"})
    assert len(runs.rows()) == 2
    assert not on_disk(runs, b"private")


def test_posts_wait_through_a_pause_and_a_crash_and_a_checkpoint_moves_past_them(runs):
    source, records = gs.inputs.Http(port=free_port()), [fix(n, n=n) for n in range(900)]
    service = runs.start(source=source)
    post(source.port, records[:300], [300])
    assert len(runs.rows()) == 300
    service.pause()
    assert all(on_disk(runs, each) for each in post(source.port, records[300:], [300]))
    assert service.stats().loc["feed", "queued"] == 600
    runs.crash()
    runs.start(source=source).stop()
    assert runs.memory.to_pandas()["n"].tolist() == list(range(900))
    runs.start(source=source)
    assert runs.rows().empty
    assert runs.service.stats().loc["feed", ["in", "queued"]].tolist() == [900, 0]


@pytest.mark.parametrize("form", FORMATS)
def test_a_field_that_the_definition_leaves_out_stays_off_the_disk(runs, form):
    runs.start(source=gs.inputs.Http(port=(port := free_port()), format=FORMATS[form]))
    post(port, [fix(n) | {"driver": "private"} for n in range(300)], [300], form)
    assert len(runs.rows()) == 300
    assert not on_disk(runs, b"private")


class Hasty(gs.inputs.LiveInput):
    """It has a post acknowledged as soon as it listens, and then fails."""

    type: str = "hasty"

    def listen(self, intake):
        body = as_body([fix(n, n=n) for n in range(300)])
        intake.put(*read_body(gs.formats.Json(), body, intake.definition))
        intake.kept().result()
        raise gs.Error("no luck.")


def test_a_post_that_a_failed_edit_acknowledged_outlasts_a_crash(runs):
    before = runs.start()
    with pytest.raises(gs.Error, match="no luck"):
        runs.start(source=Hasty())
    assert on_disk(runs, b'"n": 299}')
    before.push("feed", fix(0, n=-1))
    runs.crash()
    runs.start()
    assert runs.rows()["n"].tolist() == list(range(-1, 300))


def features(**members):
    feature = {"type": "Feature", "properties": {}, "geometry": {"type": "Point", "coordinates": [1, 2]}}
    return json.dumps({"type": "FeatureCollection", **members, "features": [feature] * 300})


@pytest.mark.parametrize(
    ("format", "body"),
    [
        ({"type": "csv", "skip": 1}, "private\nx,y\n" + "1,2\n" * 300),
        ("json", features(token="private")),
        ({"type": "json", "records": "data"}, json.dumps({"token": "private", "data": [{}] * 300})),
    ],
    ids=["title", "features", "envelope"],
)
def test_what_stands_round_the_records_stays_off_the_disk(runs, format, body):
    point = gs.Definition(fields={"x": "double", "y": "double"}, geometry={"x": "x", "y": "y"})
    runs.start(source=gs.inputs.Http(port=(port := free_port()), format=format), definition=point)
    urlopen(f"http://127.0.0.1:{port}", body.encode()).close()
    assert len(runs.rows()) == 300
    assert not on_disk(runs, b"private")


def test_the_newest_records_are_in_order_when_both_kinds_share_a_write(runs):
    service = runs.start(source=Flaky())
    large = read_body(gs.formats.Json(), as_body([fix(n, n=n) for n in range(1, 301)]), INTAKES[-1].definition)
    INTAKES[-1].put_all([[fix(0, n=0)], *large], None)
    assert runs.rows()["n"].tolist() == [each["n"] for each in service.received("feed")] == list(range(301))
