"""The http input, and what all listeners share."""

import gzip
import json
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest

import geostreamz as gs
from tests.connectors.wires import fetch, health, line, listening, numbers, reasons
from tests.scenes import FIX, at, counts, live, until
from tests.servers import certificates, free_port


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def url(port):
    return f"http://127.0.0.1:{port}/"


def test_a_post_is_one_record_an_array_or_lines(service, folder, port, url):
    plain = {"version": 1, "name": service.name, "definitions": {"fix": FIX.to_plain()}}
    plain["inputs"] = {"feed": {"type": "http", "port": port, "format": "json", "definition": "fix"}}
    plain["outputs"] = {"log": {"type": "file", "from": "feed", "path": "log.jsonl"}}
    (folder / "s.yaml").write_text(json.dumps(plain))
    gs.Service.load("s.yaml").start()
    pretty = json.dumps(json.loads(line(1)), indent=2).encode()
    answers = [fetch(url, body) for body in (pretty, b"[%b,%b]" % (line(2), line(3)), line(4) + line(5), b"[]")]
    assert [(status, json.loads(text)["received"]) for status, text in answers] == [(200, n) for n in (1, 2, 2, 0)]
    assert health(service, "feed") == "connected"
    service.stop()
    assert [json.loads(text)["n"] for text in (folder / "log.jsonl").read_text().splitlines()] == [1, 2, 3, 4, 5]
    socket.create_server(("127.0.0.1", port)).close()


def test_bad_data_is_a_reject_and_costs_no_other_record(service, port, url):
    memory = listening(service, gs.inputs.Http(port=port))
    assert fetch(url, line(1)[:20])[0] == 400
    assert fetch(url, line(2) + b'{"id": \n' + line(3, x="east") + line(4))[0] == 200
    assert fetch(url, b"[" * 100_000)[0] == 400
    assert fetch(url, b"not gzip", {"Content-Encoding": "gzip"})[0] == 400
    assert [fetch(url)[0], fetch(url + "other", line(0))[0]] == [405, 404]
    assert fetch(url, gzip.compress(line(5)), {"Content-Encoding": "gzip"}, "PUT")[0] == 200
    assert numbers(memory, 3) == [2, 4, 5]
    assert "east" in reasons(service, 5)[2]
    assert counts(service, "feed") == [8, 3, 0, 0, 5, 3]


def test_a_body_past_the_limit_is_refused_however_small_it_is_packed(service, port, url):
    memory = listening(service, gs.inputs.Http(port=port))
    status, text = fetch(url, gzip.compress(b" " * (200 << 20), 1), {"Content-Encoding": "gzip"})
    assert (status, "over 16 MB" in text) == (413, True)
    assert fetch(url, b"", {"Content-Length": str(1 << 40)})[0] == 413
    fetch(url, line(1))
    assert numbers(memory, 1) == [1]


def test_each_post_of_csv_may_have_its_own_header(service, port, url):
    memory = listening(service, gs.inputs.Http(port=port, format="csv"))
    fetch(url, b"id,t,x,y,n\na,2024-01-01,0,0,1")
    fetch(url, b"n,id,t,x,y\r\n2,a,2024-01-01,0,0\r\n")
    assert numbers(memory, 2) == [1, 2]


def test_many_senders_lose_nothing(service, port, url):
    memory = listening(service, gs.inputs.Http(port=port))
    with ThreadPoolExecutor(8) as pool:
        assert {status for status, _ in pool.map(lambda n: fetch(url, line(n)), range(200))} == {200}
    assert sorted(numbers(memory, 200)) == list(range(200))


def test_a_token_and_tls_are_demanded(service, folder, port, monkeypatch):
    monkeypatch.setenv("TOKEN", "sesame")
    listener, client = certificates(folder)
    memory = listening(service, gs.inputs.Http(port=port, token="${TOKEN}", tls=listener))
    url, context = f"https://127.0.0.1:{port}/", ssl.create_default_context(cafile=client["ca"])
    given = [{}, {"Authorization": "Bearer barley"}, {"Authorization": "Bearer sesame"}]
    assert [fetch(url, line(n), body, context=context)[0] for n, body in enumerate(given)] == [401, 401, 200]
    assert numbers(memory, 1) == [2]


def test_a_web_page_cannot_post_unless_its_origin_is_allowed(service, port, url):
    memory = listening(service, gs.inputs.Http(port=port, origins="https://maps.example"))
    assert fetch(url, line(1), {"Origin": "https://other.example"})[0] == 403
    assert fetch(url, line(2), {"Origin": "https://maps.example"})[0] == 200
    assert numbers(memory, 1) == [2]


@pytest.mark.parametrize(
    "model",
    [gs.inputs.Http, gs.inputs.Tcp, gs.inputs.Udp, gs.inputs.WebSocket, gs.outputs.WebSocket, gs.outputs.StreamService],
)
def test_no_listener_is_public_by_accident(model):
    assert model(port=1).host == "127.0.0.1"
    with pytest.raises(gs.Error, match="anyone who can reach 0.0.0.0"):
        model(port=1, host="0.0.0.0")


@pytest.mark.parametrize("model", [gs.inputs.Http, gs.inputs.Tcp, gs.inputs.WebSocket])
def test_a_port_in_use_fails_the_start(service, port, model):
    with socket.create_server(("127.0.0.1", port)), pytest.raises(gs.Error, match=f"input feed: port {port} is in use"):
        listening(service, model(port=port))
    assert service.status == "new"


def test_a_cell_that_is_run_again_leaves_one_listener(service, port, url):
    for path in ("/", "/", "/a", "/"):
        memory = listening(gs.Service(service.name), gs.inputs.Http(port=port, path=path))
    fetch(url, line(1))
    assert numbers(memory, 1) == [1]


def test_an_edit_that_fails_leaves_the_old_listener(service, port, url):
    memory = listening(service, gs.inputs.Http(port=port))
    with pytest.raises(gs.Error, match="NO_SUCH_TOKEN is not set"):
        listening(gs.Service(service.name), gs.inputs.Http(port=port, token="${NO_SUCH_TOKEN}"))
    fetch(url, line(1))
    assert numbers(memory, 1) == [1]


def test_a_sample_gives_a_definition(port, url):
    def posted():
        try:
            return fetch(url, line(1) + line(2) + line(3))
        except OSError:
            return None

    with ThreadPoolExecutor(1) as pool:
        pool.submit(until, posted)
        sample = gs.inputs.Http(port=port).sample(2, "30s")
    assert [record["n"] for record in sample] == [1, 2]
    assert gs.Definition.infer(sample, time="t")["x"].type == "double"
    with pytest.raises(gs.Error, match="none came in time"):
        gs.inputs.Http(port=port).sample(timeout="10ms")


FORM = "id=%C3%86r%C3%B8+1&t=1704067200&x=0.5&y=1.5&n=&battery=80"


@pytest.mark.parametrize("format", ["json", "csv"])
@pytest.mark.parametrize("durable", [False, True])
def test_a_fix_may_be_a_query_or_a_form(service, tmp_path, port, url, format, durable):
    service = gs.Service(service.name, state=tmp_path if durable else None)
    memory = listening(service, gs.inputs.Http(port=port, format=format, token="sesame"))
    track, rest = FORM.split("&", 1)
    answers = [
        fetch(f"{url}?{FORM}&token=sesame"),
        fetch(f"{url}?{FORM}&token=sesame", b""),
        fetch(f"{url}?token=sesame", FORM.encode()),
        fetch(f"{url}?token=sesame&{track}", rest.encode()),
    ]
    assert [(status, json.loads(text)["received"]) for status, text in answers] == [(200, 1)] * 4
    service.stop()
    rows = memory.to_pandas()
    assert rows[["id", "t", "x", "y"]].to_numpy().tolist() == [["Ærø 1", at(0), 0.5, 1.5]] * 4
    assert rows["n"].isna().all()
    assert "sesame" not in str(service.received("feed")) + str(service.notices())


@pytest.mark.parametrize(
    ("body", "alone"), [(b"[]", 200), (b"[ ]", 200), (b"{}", 400), (b"[{ }]\n", 400), (b"null", 400)]
)
def test_the_query_is_read_if_the_body_has_no_record(service, port, url, body, alone):
    memory = listening(service, gs.inputs.Http(port=port))
    assert fetch(url, body)[0] == alone
    assert json.loads(fetch(f"{url}?id=a&t=1704067200&x=1&y=2&n=7", body)[1]) == {"received": 1, "unreadable": 0}
    assert numbers(memory, 1) == [7]


@pytest.mark.slow
def test_numbers_in_a_query_are_inferred_as_numbers(service, port, url):
    memory = listening(service, gs.inputs.Http(port=port), None)
    fetch(f"{url}?n=7&code=007")
    assert numbers(memory, 1) == [7]
    assert memory.to_pandas()["code"].tolist() == ["007"]


def test_a_request_with_no_record_gets_no_200(service, port, url):
    listening(service, gs.inputs.Http(port=port))
    assert [fetch(url + query, body)[0] for query, body in [("", b""), ("?token=a", b" \n"), ("?id=%ff", b"")]] == [
        400
    ] * 3
    assert [fetch(f"{url}?{FORM}", method="HEAD")[0], fetch(url + "?token=a")[0]] == [405, 405]
    assert "has no record" in reasons(service, 3)[0]


def test_a_body_is_not_taken_for_a_form_by_its_media_type_alone(service, port, url):
    memory = listening(service, gs.inputs.Http(port=port))
    assert fetch(url + "?n=9", line(1, id="a=b&c=d"), {"Content-Type": "application/x-www-form-urlencoded"})[0] == 200
    assert numbers(memory, 1) == [1]


def test_a_web_page_cannot_send_a_fix_as_an_image(service, port, url):
    memory = listening(service, gs.inputs.Http(port=port, origins="https://maps.example"))
    page, fix = {"Sec-Fetch-Site": "cross-site"}, f"{url}?id=a&t=1704067200&x=0&y=0&n="
    assert fetch(fix + "1", headers=page)[0] == 403
    assert fetch(fix + "2", headers=page | {"Origin": "https://maps.example"})[0] == 200
    assert fetch(fix + "3", headers={"Sec-Fetch-Site": "none"})[0] == 200
    assert numbers(memory, 2) == [2, 3]


def test_a_stream_service_answers_under_its_public_name(service, port, url):
    public = "https://Maps.example/live/StreamServer"
    live(service)[1].output(gs.outputs.StreamService(port=port, public_url=public))
    service.start()
    answers = [fetch(url, headers={"Host": host}) for host in ("maps.example", "maps.example:443", "other.example")]
    assert [status for status, _ in answers] == [200, 200, 403]
    assert json.loads(answers[0][1])["streamUrls"][0]["urls"] == [public.replace("https", "wss")]


def test_a_document_in_which_the_format_finds_no_record_is_told(service, port, url):
    listening(service, gs.inputs.Http(port=port, format={"type": "xml", "records": "ship"}))
    assert json.loads(fetch(url, b'<boats><boat id="a"/></boats>')[1])["received"] == 0
    assert any("had no record in it" in notice for notice in service.notices())
