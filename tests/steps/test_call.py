import asyncio
import threading
from collections import Counter

import pytest
from aiohttp import web

import geostreamz as gs
from tests.scenes import FIX, fix, live, until
from tests.servers import web_server

OWNER = {"owner": "string"}


def called(target, records, **options):
    run = gs.testing.Harness(gs.testing.source(FIX).call(target, name="call", **{"adds": OWNER} | options))
    run.feed(records)
    return run


@pytest.fixture
def registry():
    """Answers by the last part of the path. Yields its URL, and the requests that it has had."""
    requests = []

    async def answer(request):
        requests.append(request)
        what = request.path.rpartition("/")[2]
        tries = sum(earlier.path == request.path for earlier in requests)
        if what.isdigit() or (what == "busy" and tries < 3):
            return web.Response(status=int(what) if what.isdigit() else 429, headers={"Retry-After": "0"})
        if what == "stuck":
            await asyncio.Event().wait()
        if what in ("away", "moved"):
            raise web.HTTPFound("http://localhost:1/" if what == "away" else "/ships/here")
        if what in ("html", "huge"):
            return web.Response(body=b"<html>" if what == "html" else b" " * (9 << 20))
        return web.json_response({"owner": f"owner of {what}", "flags": [{"code": "NO"}], "tons": "heavy"})

    with web_server(answer) as url:
        yield url, requests


def test_fields_come_from_the_answer_and_its_paths(registry):
    adds = OWNER | {"flag": {"type": "string", "column": "flags.0.code"}}
    run = called(registry[0] + "/ships/{id}", [fix(0), fix(1, id="404"), fix(2, id=None)], adds=adds)
    assert run.rows()[["owner", "flag"]].fillna("").to_numpy().tolist() == [["owner of a", "NO"], ["", ""], ["", ""]]
    assert run.stats().loc["call", ["calls", "unmatched"]].tolist() == [2, 2]


def test_an_events_text_stays_one_value(registry):
    url, requests = registry
    awkward = "a/b?c=d&e#f %2F\r\nÅ"
    called(url + "/ships/{id}/x?q={id}&fixed=a b", [fix(0, id=awkward), fix(1, id="..")])
    (request,) = requests
    assert (request.rel_url.parts[1:], dict(request.query)) == (("ships", awkward, "x"), {"q": awkward, "fixed": "a b"})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("what", "tries", "words"),
    [
        ("503", 3, "answered 503"),
        ("401", 1, "answered 401"),
        ("stuck", 3, "did not answer within 0.3 s"),
        ("html", 1, "not JSON"),
        ("huge", 1, "is over"),
        ("away", 1, "redirects to"),
    ],
)
def test_a_failure_costs_its_event_alone_and_shows_no_secret(registry, monkeypatch, what, tries, words):
    monkeypatch.setenv("KEY", "hush")
    url, requests = registry
    records = [fix(0, id=path) for path in (what, "busy", "moved")]
    run = called(url + "/ships/{id}?key=${KEY}", records, timeout="300ms" if what == "stuck" else "20s")
    assert run.rows()["owner"].tolist() == ["owner of busy", "owner of here"]
    (reason,) = run.rejects()["reason"]
    assert (words in reason, "hush" in reason) == (True, False)
    assert Counter(request.path for request in requests)[f"/ships/{what}"] == tries
    assert requests[0].query["key"] == "hush"


def test_a_value_that_does_not_fit_is_a_reject_even_if_failures_pass(registry):
    run = called(registry[0] + "/{id}", [fix(0), fix(1, id="401")], adds={"tons": "double"}, on_failure="null")
    assert (run.rows()["id"].tolist(), run.stats().loc["call", "failed"]) == (["401"], 1)
    assert run.rejects()["reason"].tolist() == ["tons: 'heavy' is not a number."]


@pytest.mark.parametrize("size", [1, 7])
@pytest.mark.parametrize(("options", "calls"), [({"cache_age": "10s"}, 4), ({}, 2), ({"cache_size": 0}, 7)])
def test_the_cache_has_an_age(options, calls, size):
    asked, records = [], [fix(0), fix(5, id="b"), fix(10), fix(11), fix(15, id="b"), fix(21), fix(22)]
    run = called(lambda ship: asked.append(ship) or ship["id"], [], key="id", **options)
    for start in range(0, 7, size):
        run.feed(records[start : start + size])
    assert (len(asked), run.rows()["owner"].tolist()) == (calls, list("abaabaa"))


def test_the_cache_drops_what_was_used_longest_ago():
    asked = []
    run = called(lambda ship: asked.append(ship["id"]), [], key="id", cache_size=2)
    for ship in "abacab":
        run.feed(fix(0, id=ship))
    assert asked == list("abcb")


def test_lookups_overlap_up_to_the_limit_and_events_keep_their_order():
    busy, most, together = set(), [], threading.Barrier(5)

    def owner(ship):
        busy.add(ship["n"])
        together.wait(30)
        most.append(len(busy))
        busy.remove(ship["n"])
        return str(ship["n"])

    rows = called(owner, [fix(0, n=n) for n in range(20)], concurrency=5).rows()
    assert (rows["owner"].tolist(), max(most)) == (list(map(str, range(20))), 5)


def test_an_async_function_that_raises_or_hangs():
    async def owner(ship):
        return await asyncio.Event().wait() if ship["n"] == 2 else {"owner": 1 / ship["n"]}

    run = called(owner, [fix(0, n=n) for n in range(3)], retries=0, timeout="50ms")
    assert run.rows()["owner"].tolist() == ["1"]
    assert run.rejects()["reason"].str.extract("(ZeroDivisionError|did not answer)")[0].notna().tolist() == [True] * 2


def test_a_stuck_lookup_holds_up_neither_its_sibling_nor_a_stop(service, registry):
    stream, fixes = live(service)
    fixes.call(registry[0] + "/{id}", adds=OWNER, timeout="1h").output(gs.outputs.Memory(last=9), name="slow")
    sibling = fixes.output(gs.outputs.Memory(last=9))
    service.start()
    stream.emit(fix(0, id="stuck"))
    until(lambda: registry[1] and len(sibling.to_pandas()))
    service.stop(drain=False)
    assert service.status == "stopped"


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("https://{id}.example/", "host"),
        ("https://example.org{id}", "may not choose the host"),
        ("file:///etc/{id}", "http://"),
        ("https://example.org/{di}", "no field 'di'"),
        ("https://example.org/{id", "stands alone"),
    ],
)
def test_a_url_that_will_not_do(url, words):
    with pytest.raises(gs.Error, match=words):
        gs.testing.source(FIX).call(url, adds=OWNER)


@pytest.mark.parametrize(
    "options",
    [
        {"url": "https://example.org/{id}?api_key=hush"},
        {"url": "https://me:hush@example.org/{id}"},
        {"url": "https://example.org/{id}", "headers": {"Authorization": "Bearer hush"}},
    ],
)
def test_a_literal_secret_is_neither_shown_nor_saved(service, folder, options):
    step = gs.steps.Call(adds=OWNER, **options)
    assert "hush" not in repr(step) + repr(gs.catalog.to_form(step))
    (folder / "a.csv").write_text("id,t,x,y,n\n")
    service.input(gs.inputs.File("a.csv"), FIX).step(step).output(gs.outputs.File("b.csv"))
    with pytest.raises(gs.Error, match="secret"):
        service.save("service.yaml")


def test_a_variable_does_not_let_an_event_choose_the_host(monkeypatch, registry):
    monkeypatch.setenv("REGISTRY", registry[0].rstrip("/"))
    assert called("${REGISTRY}/ships/{id}", fix(0)).rows()["owner"].tolist() == ["owner of a"]
    monkeypatch.setenv("SCHEME", "http")
    with pytest.raises(gs.Error, match="may not choose the host"):
        called("${SCHEME}://127.0.0.{n}/", [])


def test_its_thread_ends_with_the_input():
    before = set(threading.enumerate())
    run = called(lambda record: "someone", fix(0))
    assert set(threading.enumerate()) - before
    run.finish()
    until(lambda: not set(threading.enumerate()) - before)


def test_edits_and_a_stop_leave_no_thread_behind(service):
    def threads():
        return {thread for thread in threading.enumerate() if thread.name == "call"}

    before, (_, fixes) = threads(), live(service)
    for retries in range(3):
        fixes.call(len, adds=OWNER, retries=retries).output(gs.outputs.Memory(last=1))
        service.start()
    assert len(threads() - before) == 1
    service.stop()
    assert not threads() - before
