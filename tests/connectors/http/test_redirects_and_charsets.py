"""What HTTP says of redirects and of a body's charset, for each client and listener."""

import contextlib
import json
import ssl

import pytest
from aiohttp import web

import geostreamz as gs
from tests.connectors.pulled import ROW, started, trouble, values
from tests.connectors.wires import fetch, listening
from tests.scenes import fix, live, result, stored, until
from tests.servers import certificates, free_port, web_server

SIGNED = "/file?signature=a%2Fb%3D%7e&at=1%3A2"
RECORD = '{"id": "Ærø", "n": 1}'


@contextlib.contextmanager
def site(status=200, body=b"", headers=None, **options):
    """Yield the URL of a server that has one answer at its root, and a record elsewhere, and its requests."""
    requests = []

    async def handle(request):
        requests.append((request.method, request.raw_path, await request.read()))
        is_root = request.path == "/"
        return web.Response(status=status, body=body, headers=headers) if is_root else web.Response(text=RECORD)

    with web_server(handle, **options) as url:
        yield url, requests


def first_id(service, source):
    memory = started(service, source)
    return until(lambda: values(memory, "id"))[0]


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_a_poll_with_no_credentials_follows_a_signed_url_as_it_is_written(service, status):
    with site() as (store, asked), site(status, headers={"Location": store + SIGNED}) as (url, _):
        assert first_id(service, gs.inputs.Poll(url, headers={"Accept": "application/json"})) == "Ærø"
    assert asked == [("GET", SIGNED, b"")]


def test_a_call_with_no_credentials_follows_too(service):
    with site() as (store, _), site(302, headers={"Location": store + SIGNED}) as (url, _):
        flow = stored(service, [fix(0)]).call(url + "/?q={id}", adds={"name": {"type": "string", "column": "id"}})
        assert result(flow)["name"].tolist() == ["Ærø"]


@pytest.mark.parametrize(
    "options",
    [
        {"headers": {"Authorization": "a"}},
        {"headers": {"X-Fleet": "a"}},
        {"params": {"apikey": "a"}},
        {"body": {"a": 1}},
    ],
)
def test_credentials_and_bodies_stay_within_their_origin(service, options):
    with (
        site() as (store, asked),
        site(307, headers={"Location": store + SIGNED}) as (url, _),
        pytest.raises(gs.Error, match="If you trust it, use that URL"),
    ):
        started(service, gs.inputs.Poll(url, **options))
    assert asked == []


def test_a_redirect_may_not_give_up_tls(service, tmp_path):
    listener, client = certificates(tmp_path)
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(listener["cert"], listener["key"])
    with (
        site() as (store, _),
        site(302, headers={"Location": store + SIGNED}, ssl_context=context) as (url, _),
        pytest.raises(gs.Error, match="redirects to http://"),
    ):
        started(service, gs.inputs.Poll(url, tls=client))


@pytest.mark.parametrize(("location", "words"), [("/", "more than 10 times"), ("ftp://a/", "no URL"), (None, "no URL")])
def test_a_redirect_that_leads_nowhere_fails_the_start(service, location, words):
    with site(302, headers=location and {"Location": location}) as (url, _), pytest.raises(gs.Error, match=words):
        started(service, gs.inputs.Poll(url))


@pytest.mark.parametrize(("status", "then"), [(303, ("GET", "/b", b"")), (307, ("POST", "/b", b"a=1"))])
def test_a_poll_by_post_gets_its_result(service, status, then):
    with site(status, headers={"Location": "/b"}) as (url, asked):
        assert first_id(service, gs.inputs.Poll(url, form={"a": 1})) == "Ærø"
    assert asked == [("POST", "/", b"a=1"), then]


@pytest.mark.parametrize("location", ["/thanks", "http://localhost:1/", None])
def test_a_webhook_that_answers_303_has_taken_the_event(service, location):
    with site(303, headers=location and {"Location": location}) as (url, asked):
        stored(service, [fix(0, n=0), fix(1, n=1)]).output(gs.outputs.Webhook(url), name="hook")
        assert service.run().loc["hook", ["accepted", "rejected"]].tolist() == [2, 0]
    assert [json.loads(body)["n"] for _, _, body in asked] == [0, 1]


def test_a_webhook_that_answers_302_is_not_taken_to_have_the_event(service):
    with site(302, headers={"Location": "/login"}) as (url, asked):
        stream, flow = live(service)
        flow.output(gs.outputs.Webhook(url), name="hook")
        service.start()
        stream.emit(fix(0))
        assert "answered 302 with a redirect to another of its paths" in trouble(service, "hook")
    assert {path for _, path, _ in asked} == {"/"}


@pytest.mark.parametrize(
    ("format", "body", "charset"),
    [
        ("json", RECORD.encode("latin-1"), "ISO-8859-1"),
        ("json", RECORD.encode("utf-16"), '"utf-16"'),
        ("csv", "id,n\nÆrø,1\n".encode("cp850"), "ibm850"),
        ("xml", '<a><b id="Ærø" n="1"/></a>'.encode("latin-1"), "latin1"),
        ("xml", '<?xml version="1.0" encoding="ISO-8859-1"?><a><b id="Ærø" n="1"/></a>'.encode("latin-1"), "latin1"),
        ("json", RECORD.encode("utf-8-sig"), "latin1"),
        ("json", RECORD.encode(), "ISO-8859-1"),
        ("jsonl", RECORD.encode(), "windows-1252"),
        ("json", json.dumps({"id": "Ærø", "n": 1}).encode("utf-16-le"), "utf-16le"),
        ("json", RECORD.encode(), "binary"),
        ("json", RECORD.encode(), "us-ascii"),
        ("json", RECORD.encode(), "base64"),
        ({"type": "json", "encoding": "cp850"}, RECORD.encode("cp850"), "latin1"),
        ({"type": "json", "encoding": "utf-8-sig"}, RECORD.encode(), "latin1"),
    ],
)
def test_a_stated_charset_is_used_unless_the_text_or_the_user_knows_better(service, format, body, charset):
    headers = {"Content-Type": f"text/plain; charset={charset}"}
    with site(body=body, headers=headers) as (url, _):
        assert gs.inputs.Poll(url, format=format).sample(1)[0]["id"] == "Ærø"
    memory = listening(service, gs.inputs.Http(port=(port := free_port()), format=format), ROW)
    assert fetch(f"http://127.0.0.1:{port}", body, headers)[0] == 200
    assert until(lambda: values(memory, "id")) == ["Ærø"]


@pytest.mark.parametrize("encoding", ["latin-1", "utf-8"])
def test_a_call_reads_json_that_is_labelled_latin_1(service, encoding):
    with site(body=RECORD.encode(encoding), headers={"Content-Type": "application/json; charset=latin1"}) as (url, _):
        flow = stored(service, [fix(0)]).call(url + "/?q={id}", adds={"name": {"type": "string", "column": "id"}})
        assert result(flow)["name"].tolist() == ["Ærø"]


@pytest.mark.parametrize("encoding", ["latin-1", "utf-8"])
def test_the_api_reads_json_that_is_labelled_latin_1(folder, encoding):
    service = gs.Service("charsets")
    memory = started(service, gs.inputs.Push())
    with gs.serve(folder, port=0) as server:
        headers = {"Content-Type": "application/json; charset=latin1", "Authorization": f"Bearer {server.token}"}
        assert fetch(f"{server.url}/services/charsets/inputs/feed/events", RECORD.encode(encoding), headers)[0] == 200
    service.stop()
    assert values(memory, "id") == ["Ærø"]


@pytest.mark.parametrize(
    ("form", "charset"), [(b"%C6r%F8", "ISO-8859-1"), (b"\xc6r\xf8", "latin1"), (b"%C3%86r%C3%B8", "x")]
)
def test_a_form_is_read_in_its_charset(service, form, charset):
    memory = listening(service, gs.inputs.Http(port=(port := free_port())), ROW)
    headers = {"Content-Type": f"application/x-www-form-urlencoded; charset={charset}"}
    assert fetch(f"http://127.0.0.1:{port}", b"n=1&id=" + form, headers)[0] == 200
    assert until(lambda: values(memory, "id")) == ["Ærø"]


@pytest.mark.parametrize(
    ("encoding", "charset"),
    [("cp1252", "windows-1252"), ("latin-1", "iso-8859-1"), ("utf-16-le", "utf-16le"), ("utf-8", None)],
)
def test_a_webhook_states_its_charset(service, encoding, charset):
    posts = []

    async def handle(request):
        posts.append((request.charset, "Ærø" in await request.text()))
        return web.Response()

    with web_server(handle) as url:
        stored(service, [fix(0, id="Ærø")]).output(gs.outputs.Webhook(url, format=gs.formats.Csv(encoding=encoding)))
        service.run()
    assert posts == [(charset, True)]
