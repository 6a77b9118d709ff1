"""Commands and scripts that start workers, as real processes."""

import subprocess
import sys
import urllib.request
from urllib.error import HTTPError

import psutil
import pytest

from geostreamz.cluster.local_cluster import local_cluster
from tests.commands import Command
from tests.scenes import until
from tests.server.client import SHOP

SCRIPT = """
import logging, pandas as pd, geostreamz as gs
logging.basicConfig(level="WARNING")
service = gs.Service("script")
service.input(gs.inputs.Frame(pd.DataFrame({"n": [1]}))).filter("n > 0").output(gs.outputs.Memory())
"""


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.server
def test_a_driver_that_is_killed_leaves_no_process_behind(folder):
    (folder / "shop.yaml").write_text(SHOP)
    with Command("run", "shop.yaml", "--workers", 1) as command:
        command.says(r"\[shop\] started")
        children = psutil.Process(command.process.pid).children(recursive=True)
        assert any(connection.status == "LISTEN" for child in children for connection in child.net_connections())
        assert "Scheduler" not in command.log
        command.process.kill()
        until(lambda: not any(map(is_alive, children)), 20)


def run_script(folder, last_line):
    (folder / "script.py").write_text(SCRIPT + last_line)
    return subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=120, check=False)


@pytest.mark.server
def test_a_script_with_no_guard_is_told_to_have_one(folder):
    errors = run_script(folder, "service.run(cluster=2)").stderr
    assert 'under if __name__ == "__main__":' in errors.splitlines()[-1]
    assert errors.count("Traceback") == 1


@pytest.mark.server
def test_a_script_that_logs_warnings_gets_no_routine_lines(folder):
    ended = run_script(folder, 'if __name__ == "__main__": service.run(cluster=1)')
    assert (ended.returncode, "distributed" in ended.stderr) == (0, False)


@pytest.mark.server
def test_our_own_scheduler_and_workers_serve_no_pages():
    with local_cluster(1) as cluster:
        [worker] = cluster.scheduler.workers.values()
        ports = {"info/main/logs.html": cluster.scheduler.http_server.port, "health": worker.services["dashboard"]}
        for page, port in ports.items():
            with pytest.raises(HTTPError, match="404"):
                urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{port}/{page}")
