"""`geostreamz run --workers`, as a real process."""

import psutil
import pytest

from tests.commands import Command
from tests.scenes import until
from tests.server.client import SHOP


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
