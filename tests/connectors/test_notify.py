"""Messages through Apprise, to a web server on this machine."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import geostreamz as gs
from tests.scenes import counts, fix, stored

pytest.importorskip("apprise")


@pytest.fixture
def chat():
    """A server that keeps what it is sent, and answers with each of its `statuses` first."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status = server.statuses.pop(0) if server.statuses else 200
            server.messages += [body] * (status == 200)
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.messages, server.statuses = [], []
        server.url = f"json://127.0.0.1:{server.server_port}/hush-hush"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_an_incident_is_told_in_a_sentence_with_its_severity(service, chat, monkeypatch):
    monkeypatch.setenv("CHAT", chat.url)
    flow = stored(service, [fix(0, n=90)]).incident("n > 80", label="Speeding", severity="urgent")
    flow.output(gs.outputs.Notify("${CHAT}", title="{trackId} at {n:.0f}"))
    service.run()
    (message,) = chat.messages
    assert (message["title"], message["type"]) == ("a at 90", "failure")
    assert message["message"] == "Speeding: a. Started after 0 s, since 2024-01-01T00:00:00Z."


def test_the_ceiling_is_announced_and_later_events_are_rejects(service, chat):
    stored(service, [fix(t, n=t) for t in range(5)]).output(
        gs.outputs.Notify(chat.url, body="{n}", at_most=2), name="chat"
    )
    service.run()
    assert [message["message"][:21] for message in chat.messages] == ["0", "1\n\nWith this message,"]
    assert counts(service, "chat")[:5] == [5, 2, 0, 0, 3]


def test_an_outage_is_waited_out_and_a_refusal_is_a_reject_that_shows_no_secret(service, chat):
    chat.statuses = [503, 200, 404]
    output = stored(service, [fix(t, n=t) for t in range(3)]).output(gs.outputs.Notify(chat.url, body="{n}"))
    service.run()
    assert [message["message"] for message in chat.messages] == ["0", "2"]
    assert service.rejects()["reason"].tolist() == ["JSON refused the message with 404. Check the URL."]
    assert "hush" not in repr([output, service, service.notices(), output.destination])


def test_a_url_that_apprise_does_not_know_is_refused_and_not_shown(service, caplog):
    stored(service, [fix(0)]).output(gs.outputs.Notify("nowhere://hush-hush"))
    with pytest.raises(gs.Error, match="one URL that Apprise knows") as refusal:
        service.run()
    assert "hush" not in str(refusal.value) + caplog.text


def test_a_replay_only_shows_what_it_would_send(service, chat):
    stored(service, [fix(0)], speed=1000).output(gs.outputs.Notify(chat.url, title="Hello", body="{id}"))
    service.run()
    assert (chat.messages, service.withheld()["message"].tolist()) == ([], ["Hello\n\na"])
