import contextlib
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import geostreamz as gs
from tests.server.client import SHOP, TOKEN, Client

COMMAND = [sys.executable, "-m", "geostreamz"]


@contextlib.contextmanager
def running(*arguments, **variables):
    """Yield a command's process, and its lines up to the one with the API's address."""
    command = [*COMMAND, *arguments, "--api", "127.0.0.1:0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | variables) as process:
        try:
            lines = []
            while not lines or "is at" not in lines[-1]:
                lines.append(process.stderr.readline())
                assert lines[-1], lines
            yield process, lines
        finally:
            process.kill()


@pytest.mark.slow
@pytest.mark.parametrize("command", [["serve"], ["run", "shop.yaml"]])
def test_a_new_token_is_in_a_private_file_and_not_in_the_log(folder, command):
    (folder / "shop.yaml").write_text(SHOP)
    with running(*command) as (process, lines):
        (file,) = (Path(line.partition("token is in ")[2].strip()) for line in lines if "token is" in line)
        token = file.read_text()
        assert Client(lines[-1].split()[-1], token).ask("GET", "/services").status == 200
        process.send_signal(signal.SIGTERM)
        assert token not in "".join(lines) + process.stderr.read()
    assert file.stat().st_mode & 0o777 == 0o600


@pytest.mark.slow
def test_serve_drains_on_sigterm(home):
    with running("serve", "--api-dir", "home") as (process, lines):
        file, url = (line.split()[-1] for line in lines)
        api = Client(url, Path(file).read_text())
        api.run("shop", SHOP)
        api.ok("POST", "/services/shop/inputs/trades/events", [{"n": 1}] * 500)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0
    assert len((home / "log.jsonl").read_text().splitlines()) == 500


@pytest.mark.slow
def test_run_outlives_a_stop_through_the_api_and_does_not_print_a_given_token(folder):
    (folder / "shop.yaml").write_text(SHOP)
    with running("run", "shop.yaml", GEOSTREAMZ_API_TOKEN=TOKEN) as (process, lines):
        assert TOKEN not in "".join(lines)
        api = Client(lines[-1].split()[-1])
        assert api.ok("PUT", "/services/shop/state?value=stopped")["status"] == "stopped"
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(0.5)
        api.ok("PUT", "/services/shop/state?value=started")
        api.ok("POST", "/services/shop/inputs/trades/events", {"n": 1})
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0
    assert len((folder / "log.jsonl").read_text().splitlines()) == 1
    assert list(folder.glob("geostreamz-server/**/*.json")) == []  # the program's own service is not kept


@pytest.mark.slow
def test_a_port_that_is_taken_starts_nothing(folder, server):
    (folder / "shop.yaml").write_text(SHOP)
    command = [*COMMAND, "run", "shop.yaml", "--api", server.url.removeprefix("http://")]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, "is in use" in done.stderr, (folder / "log.jsonl").exists()) == (1, True, False)


@pytest.mark.slow
def test_a_folder_has_one_server_at_a_time(home, server):
    command = [*COMMAND, "serve", "--api", "127.0.0.1:0", "--api-dir", str(home)]
    second = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert second.returncode
    assert "another server is using the folder" in second.stderr
    assert Client(server.url).get("/services") == []


def test_a_server_that_cannot_listen_leaves_its_folder_free(home):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(gs.Error) as kept:
        gs.serve(home, port=taken.getsockname()[1])
    with gs.serve(home, port=0) as server:
        assert Client(server.url, server.token).get("/services") == []
    assert "port" in str(kept.value)
