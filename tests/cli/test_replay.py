"""`run --replay` on a production file."""

import socket
from pathlib import Path

import pandas as pd
import pytest

import geostreamz as gs
from tests.commands import Command
from tests.runtime.restarts import contents
from tests.scenes import fix, stored

PRODUCTION = """
name: port
definitions:
  fix: {fields: {id: string, t: date, x: double, y: double, n: long}, track_id: id, time: t, geometry: {x: x, y: y}}
inputs:
  feed: {type: tcp, port: PORT, definition: fix, record: tape}
steps:
  fast: {type: incident, from: feed, open: n > 80}
outputs:
  past: {type: history, from: feed, path: past}
  log: {type: file, from: fast, path: logs/live.jsonl}
  chat: {type: webhook, from: fast, url: "http://127.0.0.1:PORT/"}
"""
pytestmark = pytest.mark.slow


def run(*arguments):
    with Command("run", "port.yaml", *arguments) as command:
        return command.process.wait(90), command.log


def test_it_binds_no_port_sends_nothing_and_touches_no_state(service, folder):
    stored(service, [fix(0, n=90), fix(10), fix(20, n=90)]).output(gs.outputs.History("past"))
    service.run()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        Path("port.yaml").write_text(PRODUCTION.replace("PORT", str(taken.getsockname()[1])))
        before = contents(folder)
        assert run("--replay", "past", "--out", "trial")[0] == 0
        assert pd.read_csv("trial/chat.csv")["status"].tolist() == ["Started", "Ended", "Started"]
        assert run("--replay", "feed=past", "--out", "trial", "--from", "2024-01-01T00:00:15")[0] == 0
        assert pd.read_json("trial/log.jsonl", lines=True)["status"].tolist() == ["Started"]
        taken.setblocking(False)
        with pytest.raises(BlockingIOError):
            taken.accept()
    after = {
        path: data for path, data in contents(folder).items() if "trial" not in path.parts and path.suffix != ".log"
    }
    assert after == before
    code, log = run("--replay", "past", "--out", ".")
    assert (code, "holds other files" in log) == (1, True)
    code, log = run("--replay", "past", "--out", "trial", "--send")
    assert (code, "--send does not go with --replay" in log) == (1, True)
