"""Several services, a standby and the log, as real processes that are really killed."""

import http.client
import itertools
import json
import os
import re
import signal
import threading
from pathlib import Path

import pytest

import geostreamz as gs
from geostreamz.storage.folder import InUseError, lock
from tests.commands import Command
from tests.scenes import until
from tests.server.client import TOKEN, Client
from tests.servers import free_port

pytestmark = [pytest.mark.skipif(os.name == "nt", reason="it needs signals"), pytest.mark.usefixtures("folder")]
LINE = re.compile(r"\d{4}-\d\d-\d\dT[\d:]{8}\.\d{3}Z (INFO|WARNING|ERROR) \[\w+\] ")


def write(name, source="type: push", steps="{}"):
    Path(f"{name}.yaml").write_text(f"""
name: {name}
definitions: {{numbered: {{fields: {{n: long}}}}}}
inputs: {{feed: {{{source}, definition: numbered}}}}
steps: {steps}
outputs: {{log: {{type: file, from: {"feed" if steps == "{}" else "step"}, path: {name}.jsonl}}}}
""")
    return f"{name}.yaml"


def numbers(name):
    return [json.loads(line)["n"] for line in Path(f"{name}.jsonl").read_text().splitlines()]


def post(api, name, n):
    return api.ask("POST", f"/services/{name}/inputs/feed/events", {"n": n}).status


@pytest.mark.slow
def test_one_api_reaches_every_child_and_a_killed_one_comes_back():
    with Command("run", write("a"), write("b"), "--api", "127.0.0.1:0", "--stats", "stats.json") as run:
        api, a, b = run.api(), run.child("a"), run.child("b")
        until(lambda: api.ask("GET", "/health").status == 200)
        assert len({a, b, run.process.pid}) == 3
        assert (post(api, "a", 1), post(api, "b", 1)) == (200, 200)
        assert "belongs to the program" in api.refused(409, "DELETE", "/services/a")
        assert 'geostreamz_lag_events{element="log",kind="output",service="b"}' in api.get("/metrics")

        os.kill(a, signal.SIGKILL)
        run.says(r"ERROR \[a\] its process was killed by signal 9. It restarts in 1 s")
        assert (post(api, "a", 0), post(api, "b", 2)) == (503, 200)
        assert api.ask("GET", "/health")[:2] == (503, {"status": "failing"})
        assert {each["name"]: each["status"] for each in api.get("/services")} == {"a": "restarting", "b": "running"}
        with gs.RemoteService(f"http://{api.place}", TOKEN, service="a") as remote:
            with pytest.raises(remote.Unreachable, match="restarting"):
                remote.overview()
            until(lambda: api.ask("GET", "/health").status == 200, 60)
            assert remote.overview().status == "running"
        assert post(api, "a", 2) == 200

        api.ok("PUT", "/generators/load", {"service": "b", "input": "feed", "fields": {"n": "event_number()"}})
        api.ok("PUT", "/generators/load/state?value=started&events=30&blocksize=7&rate=1000")
        until(lambda: api.get("/generators/load")["state"] == "finished")

        os.kill(b, signal.SIGSTOP)
        assert (api.ask("GET", "/health").status, post(api, "a", 3)) == (503, 200)
        os.kill(b, signal.SIGCONT)
        assert run.end() == 0
    assert numbers("a") == [1, 2, 3]
    assert (numbers("b")[:2], len(set(numbers("b")[2:])), len(numbers("b"))) == ([1, 2], 30, 32)
    stats = json.loads(Path("stats.json").read_text())
    assert (stats["a.log"]["out"], stats["b.log"]["out"]) == (3, 32)
    assert "INFO [a] recovering from its checkpoint" in run.log
    assert [line for line in run.log.splitlines() if not LINE.match(line)] == []


@pytest.mark.slow
@pytest.mark.long
def test_a_mistake_a_finished_run_and_a_service_with_no_state_are_not_restarted():
    Path("rows.csv").write_text("n\n1\n")
    files = [
        write("done", "type: file, path: rows.csv"),
        write("wrong", steps="{step: {type: apply, from: feed, function: 'missing:f', adds: {m: long}}}"),
        write("bare"),
    ]
    with Command("run", *files, "--no-state", "--stats", "stats.json") as run:
        os.kill(run.child("bare"), signal.SIGKILL)
        assert run.process.wait(60) == 1
    assert run.log.count("its process is") == 3
    assert "could send everything twice" in run.log
    assert re.search(r"ERROR \[wrong\] .*missing", run.log)
    assert (numbers("done"), list(json.loads(Path("stats.json").read_text()))) == ([1], ["done.feed", "done.log"])


@pytest.mark.slow
@pytest.mark.long
def test_children_stop_when_their_parent_is_killed_and_a_standby_takes_them_all():
    files = write("a"), write("b")
    with Command("run", *files, "--api", "127.0.0.1:0") as first:
        api, _, _ = first.api(), first.child("a"), first.child("b")
        until(lambda: post(api, "a", 1) == 200)
        with Command("run", *files, "--standby") as second:
            second.says("standing by")
            first.process.kill()
            second.child("a"), second.child("b")
            assert second.end(signal.SIGINT) == 130
        assert first.log.count("its parent process has ended") == first.log.count("] stopped.") == 2
    assert numbers("a") == [1]
    assert "Traceback" not in first.log + second.log


@pytest.mark.slow
def test_standbys_take_over_in_turn_and_every_acknowledged_event_comes_out_once():
    port, acknowledged, done = free_port(), [], threading.Event()
    arguments = "run", write("a", f"type: http, port: {port}"), "--api", f"127.0.0.1:{free_port()}"

    def send():
        client = Client(f"http://127.0.0.1:{port}", token=None)
        for n in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
            try:
                if client.ask("POST", "/", {"n": n}).status < 300:
                    acknowledged.append(n)
            except (OSError, http.client.HTTPException):
                done.wait(0.01)

    def more_are_acknowledged():
        count = len(acknowledged) + 100
        until(lambda: len(acknowledged) > count, 60)

    sender = threading.Thread(target=send)
    with Command(*arguments) as first:
        api = first.api()
        with Command(*arguments, "--standby") as one, Command(*arguments, "--standby") as other:
            one.says("standing by"), other.says("standing by")
            api.ok("PUT", "/services/a/state?value=stopped")  # which is no death
            with Command(*arguments) as rival:
                assert rival.process.wait(60) == 1
                assert "--standby" in rival.log
            api.ok("PUT", "/services/a/state?value=started")
            sender.start()
            try:
                more_are_acknowledged()
                assert "takes over" not in one.log + other.log
                first.end(signal.SIGKILL)
                more_are_acknowledged()
                second, third = sorted([one, other], key=lambda each: "takes over" not in each.log)
                assert "takes over" not in third.log
                second.end(signal.SIGKILL)
                more_are_acknowledged()
            finally:
                done.set()
                sender.join()
            assert third.api().get("/health") == {"status": "ok"}
            assert third.end() == 0
    assert numbers("a") == sorted(set(numbers("a")))
    assert set(acknowledged) <= set(numbers("a"))


@pytest.mark.slow
def test_a_standby_needs_state_and_ends_quietly_while_it_waits(folder):
    with Command("run", write("a"), "--standby", "--no-state") as run:
        assert (run.process.wait(60), "Give --state" in run.log) == (1, True)
    held = lock(folder / "a.state")  # as a notebook would
    with Command("run", "a.yaml", "--standby") as run:
        run.says("standing by")
        assert run.end() == 0
    with pytest.raises(InUseError):
        lock(folder / "a.state")
    held.release()
    assert not Path("a.jsonl").exists()


@pytest.mark.slow
def test_no_text_forges_a_line_and_the_level_holds():
    forged = "x\n2024-01-01T00:00:00.000Z ERROR [a] forged\r\x1b[2J\u2028"
    Path("rows.jsonl").write_text(json.dumps({"n": 1}) + "\n")
    Path("noisy.py").write_text(
        f"import logging\ndef f(frame):\n    try:\n        raise ValueError({forged!r})\n    except ValueError:\n"
        f"        logging.exception({forged!r})\n    return frame.assign(m=1)\n"
    )
    steps = "{step: {type: apply, from: feed, function: 'noisy:f', adds: {m: long}}}"
    with Command("run", write("a", "type: file, path: rows.jsonl", steps), "--log-level", "WARNING") as run:
        assert run.process.wait(60) == 0
    lines = run.log.splitlines()
    assert all(LINE.match(line) and line.isprintable() and not line.startswith("2024") for line in lines)
    assert lines[0].endswith(r"ERROR [a] x\n2024-01-01T00:00:00.000Z ERROR [a] forged\r\x1b[2J\u2028")
    assert {LINE.sub("", line, 1)[:2] for line in lines[1:]} == {"| "}
