import asyncio
import base64
import contextlib
import gzip
import json
import time
import zlib
from itertools import pairwise
from types import SimpleNamespace

import pytest
from aiohttp import web

import geostreamz as gs
from geostreamz.inputs import Poll
from tests.connectors.examples.pulling import EXAMPLES
from tests.connectors.pulled import ROW, more, started, trouble, values
from tests.scenes import FIX, until
from tests.servers import free_port, web_server

A, B, C = ({"id": name, "n": n} for n, name in enumerate("abc", 1))


@pytest.fixture
def serve():
    """Serve `answer(request, number)`, which gives JSON, bytes, a status or a response."""
    with contextlib.ExitStack() as stack:

        def start(answer):
            asked = []

            async def handle(request):
                seen = {"path": request.path, "query": dict(request.query), "headers": request.headers}
                asked.append(SimpleNamespace(**seen, body=await request.read(), at=time.monotonic()))
                reply = answer(asked[-1], len(asked) - 1)
                reply = await reply if asyncio.iscoroutine(reply) else reply
                if isinstance(reply, int | bytes):
                    return web.Response(status=reply) if isinstance(reply, int) else web.Response(body=reply)
                return reply if isinstance(reply, web.Response) else web.json_response(reply)

            return stack.enter_context(web_server(handle)), asked

        yield start


def in_turn(*answers):
    return lambda request, number: answers[min(number, len(answers) - 1)]


def polled(service, url, asked, requests, definition=ROW, **options):
    memory = started(service, Poll(url, every="10ms", **options), definition)
    until(lambda: len(asked) > requests)
    service.stop()
    return memory


def test_records_come_once_and_a_failure_is_an_input_error(service, serve):
    memory = polled(service, *serve(in_turn([A, B], [A, B], 500, [A], [A, B, C])), 6)
    assert values(memory, "id") == ["a", "b", "c"]
    assert "answered 500" in trouble(service)


@pytest.mark.parametrize("failure", [500, b"", b"<html>Down</html>", b'[{"id": "a", "n": 1}, {"id', {"error": "busy"}])
def test_a_failure_removes_nothing_from_a_snapshot(service, serve, failure):
    url, asked = serve(in_turn([A, B], [A, B], failure, [A, B], [A], [A | {"n": 9}, B]))
    memory = polled(service, url, asked, 7, key="id", snapshot=True)
    expected = [("a", 1, "added"), ("b", 2, "added"), ("b", 2, "removed"), ("a", 9, "changed"), ("b", 2, "added")]
    assert values(memory, "id", "n", "change") == expected
    assert trouble(service)


def test_a_snapshot_of_csv_with_no_definition(service, serve):
    url, asked = serve(in_turn(b"id,n\na,1\nb,2\n", b"id,n\na,1\n"))
    memory = polled(service, url, asked, 3, None, format="csv", key="id", snapshot=True)
    assert values(memory, "id", "n", "change") == [("a", 1, "added"), ("b", 2, "added"), ("b", 2, "removed")]


def test_a_key_decides_what_is_new_and_bad_records_are_rejected_once(service, serve):
    bad = [{"id": "x", "n": "many"}, {"n": 5}, 7]
    memory = polled(service, *serve(in_turn([A, *bad], [*bad, A | {"n": 9}, B])), 4, key="id")
    assert values(memory, "id", "n") == [("a", 1), ("b", 2)]
    assert len(service.rejects()) == 3


def test_only_what_has_left_the_answers_is_forgotten(service, serve):
    memory = polled(service, *serve(in_turn([A, B], [A], [A], [A], [A, B])), 6, remember="1ms")
    assert values(memory, "id") == ["a", "b", "b"]


@pytest.mark.parametrize("key", [(), "id"])
def test_the_overlapping_usgs_feeds(service, serve, real_data, key):
    day = (real_data / "feeds/usgs_all_day.geojson").read_bytes()
    week = gzip.decompress((real_data / "feeds/usgs_all_week.geojson.gz").read_bytes())
    features = [feature for feed in (day, week) for feature in json.loads(feed)["features"]]
    distinct = {feature["id"] if key else json.dumps(feature, sort_keys=True) for feature in features}
    quakes = gs.Definition.infer(real_data / "feeds/usgs_all_week.geojson.gz", time="time")
    memory = polled(service, *serve(in_turn(day, week, day)), 3, quakes, format="geojson", key=key)
    assert len(values(memory, "id")) == len(distinct) < len(features)
    assert memory.to_pandas()["geometry"].notna().all()


@pytest.mark.parametrize(
    ("file", "format", "count"),
    [
        ("gtfsrt_edmonton_1.pb", "gtfs_realtime", 268),
        ("georss_gdacs.xml", "georss", 16),
        ("gpx_car_visnjan.gpx", "gpx", 104),
    ],
)
def test_real_feeds_in_other_formats(service, serve, real_data, file, format, count):
    url, asked = serve(in_turn((real_data / "feeds" / file).read_bytes()))
    definition = gs.Definition.infer(Poll(url, format=format).sample(count))
    assert len(polled(service, url, asked, 3, definition, format=format).to_pandas()) == count
    assert service.rejects().empty


def test_a_401_on_page_2_renews_the_token_and_only_then_the_cursor_moves(service, serve, monkeypatch):
    monkeypatch.setenv("SECRET", "p w:")
    tokens = []

    def answer(request, number):
        if request.path == "/token":
            assert base64.b64decode(request.headers["Authorization"][6:]) == b"me:p+w%3A"
            assert request.body == b"grant_type=client_credentials&scope=read"
            tokens.append(f"t{len(tokens)}")
            return {"access_token": tokens[-1], "expires_in": 3600}
        if "token" in request.query:
            return 401 if request.headers["Authorization"] == "Bearer t0" else {"rows": [B]}
        return {"rows": []} if "after" in request.query else {"rows": [A], "next": "two"}

    url, asked = serve(answer)
    login = {"url": f"{url}/token", "client_id": "me", "client_secret": "${SECRET}", "form": {"scope": "read"}}
    options = {"params": {"after": "{cursor}"}, "cursor_field": "n", "paging": {"by": "token", "next_at": "next"}}
    memory = polled(service, url, asked, 6, login=login, format={"type": "json", "records": "rows"}, **options)
    assert values(memory, "id") == ["a", "b"]
    queries = [request.query for request in asked if request.path == "/"]
    assert queries[:4] == [{}, {"token": "two"}, {"token": "two"}, {"after": "2"}]
    assert len(tokens) == 2


@pytest.mark.parametrize(("body", "after"), [("key=open+barley&area=7", "1"), ("key=sesame&area=8", "0")])
def test_a_stored_cursor_outlasts_a_new_secret_in_a_text_but_not_a_new_question(folder, serve, body, after):
    url, asked = serve(in_turn([A]))
    for text in ("key=sesame&area=7", body):
        before = len(asked)
        options = {"body": text, "params": {"after": "{cursor}"}, "cursor_field": "n", "first_cursor": 0}
        polled(gs.Service("areas", state=folder / "state"), url, asked, before + 2, **options)
    assert next(request.query for request in asked[before:] if request.body == body.encode()) == {"after": after}


def test_a_failed_page_leaves_the_cursor_and_repeats_nothing(service, serve):
    url, asked = serve(in_turn([B], 503, [B], [A], [], []))
    options = {"body": {"after": "{cursor}", "from": "{page}"}, "cursor_field": "n", "first_cursor": 0}
    assert values(polled(service, url, asked, 6, paging="offset", **options), "id") == ["b", "a"]
    assert [tuple(json.loads(request.body).values()) for request in asked[:6]] == [
        *[(0, 0), (0, 1)] * 2,
        (0, 2),
        (2, 0),
    ]


def test_a_login_is_renewed_before_it_expires(service, serve):
    url, asked = serve(lambda request, n: {"data": {"jwt": f"t{n}"}, "expires_in": 0} if request.body else [A])
    login = {"url": url, "body": {"password": "hunter2"}, "token_at": "data.jwt", "parameter": "key"}
    polled(service, url, asked, 4, login=login)
    assert [asked[1].query, asked[3].query] == [{"key": "t0"}, {"key": "t2"}]
    assert "hunter2" not in repr(Poll(url, login=login))


def test_times_and_cursors_are_filled_in_and_escaped(service, serve):
    rows = [{"id": "a", "t": "2024-01-01T00:00:05Z"}, {"id": "b", "t": "2999-01-01T00:00:00Z"}]
    url, asked = serve(in_turn({"rows": rows, "cursor": "a&b=/c"}))
    params = {"from": "{last_time}", "ms": "{last_time:ms}", "year": "{now:%Y}"}
    options = {"format": {"type": "json", "records": "rows"}, "cursor_at": "cursor", "look_back": "10000d"}
    polled(service, url + "/?c={cursor}", asked, 2, FIX, params=params, **options)
    year = str(time.gmtime().tm_year)
    assert asked[1].query == {"c": "a&b=/c", "from": "2024-01-01T00:00:05Z", "ms": "1704067205000", "year": year}


@pytest.mark.parametrize("paging", ["link", {"by": "link", "next_at": "links.next"}, "page", "offset"])
def test_each_way_of_paging(service, serve, paging):
    def answer(request, number):
        place = int(request.query.get("offset") or int(request.query.get("page", 1)) - 1)
        if place > 2:
            return 404 if "page" in request.query else {"rows": []}
        link = f"?offset={place + 1}" if place < 2 else None
        body = {"rows": [[A, B, C][place]], "links": {"next": link}}
        return web.json_response(body, headers={"Link": f'<{link}>; rel="next"'} if link else {})

    memory = polled(service, *serve(answer), 9, paging=paging, format={"type": "json", "records": "rows"})
    assert values(memory, "id") == ["a", "b", "c"]
    assert service.stats()["last_error"].isna().all()


@pytest.mark.parametrize(
    ("paging", "link", "words"),
    [
        ("link", lambda number: "/again", "go round"),
        ("page", lambda number: "", "go round"),
        ({"by": "link", "most_pages": 5}, lambda number: f"/{number}", "more than 5 pages"),
    ],
)
def test_paging_that_never_ends_is_an_error(service, serve, paging, link, words):
    url, _ = serve(lambda request, number: web.json_response([A], headers={"Link": f"<{link(number)}>; rel=next"}))
    started(service, Poll(url, paging=paging))
    assert words in trouble(service)


def test_a_link_to_another_origin_is_not_followed(service, serve):
    other, reached = serve(in_turn([B]))
    url, _ = serve(lambda request, number: web.json_response([A], headers={"Link": f"<{other}>; rel=next"}))
    started(service, Poll(url, paging="link"))
    assert "leads away" in trouble(service)
    assert not reached


@pytest.mark.slow
def test_retry_after_is_honoured_and_polls_never_overlap(service, serve):
    async def answer(request, number):
        await asyncio.sleep(0.05)
        return web.Response(status=429, headers={"Retry-After": "1"}) if number == 2 else [A]

    url, asked = serve(answer)
    polled(service, url, asked, 3)
    gaps = [later.at - earlier.at for earlier, later in pairwise(asked)]
    assert min(gaps) >= 0.049
    assert gaps[2] >= 1


@pytest.mark.parametrize(
    ("given", "sent", "value"),
    [("ETag", "If-None-Match", '"1"'), ("Last-Modified", "If-Modified-Since", "Mon, 01 Jan 2024 00:00:00 GMT")],
)
def test_an_unchanged_answer_is_not_fetched_and_removes_nothing(service, serve, given, sent, value):
    url, asked = serve(lambda request, n: 304 if n else web.json_response([A], headers={given: value}))
    assert values(polled(service, url, asked, 3, key="id", snapshot=True), "change") == ["added"]
    assert asked[2].headers[sent] == value
    assert service.stats()["last_error"].isna().all()


def test_a_sample_does_not_wait_for_a_poll_that_would_come_too_late(serve):
    url, _ = serve(in_turn([A], [B]))
    assert Poll(url, every="2d").sample(timeout="1d") == [A]
    url, _ = serve(in_turn([A], [B]))
    assert Poll(url, every="10ms").sample(2, timeout="1d") == [A, B]
    with pytest.raises(gs.Error, match=r"a live input's sample\(\), not Poll"):
        gs.Definition.infer(Poll(url))


def test_check_warns_of_a_poll_that_would_make_every_track_silent(service):
    def warnings(after, **options):
        fixes = service.input(Poll("http://127.0.0.1:1/", **options), FIX, name="feed")
        fixes.track_gap(after, name="gaps").output(gs.outputs.Memory(last=1))
        return "".join(service.check())

    assert "gaps: feed asks every 30s" in warnings("30s")
    assert "gaps: the key of feed is the track id alone" in warnings("5min", key="id")
    assert not warnings("5min")
    assert not warnings("5min", key=["id", "t"])
    assert not warnings("5min", key="id", snapshot=True)


def test_a_frozen_feed_stalls_and_a_sample_can_be_inferred(service, serve):
    url, asked = serve(in_turn([A, B]))
    assert list(gs.Definition.infer(Poll(url).sample(2)).fields) == ["id", "n"]
    started(service, Poll(url, every="10ms", stall_after="50ms"))
    until(lambda: service.stats().loc["feed", "health"] == "stalled")
    more(asked)
    assert service.stats().loc["feed", "health"] == "stalled"


@pytest.mark.parametrize(
    ("answer", "options", "words"),
    [
        (404, {}, "answered 404"),
        (401, {"wait_for_source": True}, "Check the credentials"),
        (b"<html>", {}, "cannot be read"),
        ([A], {"key": "idd"}, "Did you mean 'id'"),
        ([A | {"change": 1}], {"key": "id", "snapshot": True}, "Set 'change_field'"),
    ],
)
def test_a_wrong_source_fails_the_start(service, serve, answer, options, words):
    url, _ = serve(in_turn(answer))
    with pytest.raises(gs.Error, match=words) as raised:
        started(service, Poll(url + "/?token=hunter2", **options))
    assert "hunter2" not in str(raised.value)


def test_a_wrong_password_fails_the_start(service, serve):
    url, _ = serve(in_turn(401))
    with pytest.raises(gs.Error, match="login: .* Check the credentials"):
        started(service, Poll(url, login={"url": url, "client_id": "me", "client_secret": "no"}))


def test_it_can_wait_for_its_source(service):
    async def handle(request):
        return web.json_response([A])

    port = free_port()
    memory = started(service, Poll(f"http://127.0.0.1:{port}", every="10ms", wait_for_source=True))
    with web_server(handle, port=port):
        until(lambda: values(memory, "id") == ["a"])


def test_a_compression_bomb_is_refused(service, serve):
    packer, block = zlib.compressobj(wbits=31), b" " * 2**20
    first, again = (packer.compress(block) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    bomb = first + again * 10_000  # 10 GB
    url, _ = serve(lambda request, number: web.Response(body=bomb, headers={"Content-Encoding": "gzip"}))
    with pytest.raises(gs.Error, match="is over 67,108,864 bytes"):
        started(service, Poll(url))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"params": {"a": "{curser}"}}, "Did you mean 'cursor'"),
        ({"params": {"a": "{cursor}"}}, "cursor_at"),
        ({"params": {"a": "{now:iso}"}}, "only a time has a format"),
        ({"snapshot": True}, "needs a 'key'"),
        ({"paging": "token"}, "next_at"),
    ],
)
def test_mistakes_in_the_options(options, words):
    with pytest.raises(gs.Error, match=words):
        Poll("https://example.org", **options)


def test_it_is_saved_and_written_as_python(service, folder):
    service.input(EXAMPLES[0], ROW, name="feed").output(gs.outputs.File("out.csv"))
    service.save("service.yaml")
    assert gs.Service.load("service.yaml").description["feed"].element == EXAMPLES[0]
    names = {}
    exec(gs.to_python(EXAMPLES[0]), names)
    assert names["poll"] == EXAMPLES[0]
