"""What the log says when a service is stopped while its output hangs."""

import asyncio
import json
import threading
from urllib.request import urlopen

import pytest
from aiohttp import web

from tests.commands import Command
from tests.scenes import until
from tests.servers import free_port, web_server

SERVICE = """
version: 1
name: hooked
definitions: {{d: {{fields: {{n: long}}}}}}
inputs: {{posts: {{type: http, port: {port}, definition: d}}}}
outputs: {{hook: {{type: webhook, url: "{url}", from: posts, timeout: {timeout}}}}}
"""


@pytest.mark.slow
@pytest.mark.parametrize("state", [True, False])
@pytest.mark.sweep(2)
def test_sigterm_while_a_webhook_hangs(folder, state):
    port, posted, hangs = free_port(), [], threading.Event()
    hangs.set()

    async def take(request):
        posted.append((await request.json())["n"])
        while hangs.is_set():
            await asyncio.sleep(0.05)
        return web.Response()

    with web_server(take) as url:
        (folder / "s.yaml").write_text(SERVICE.format(port=port, url=url, timeout="60s" if state else "2s"))
        with Command("run", "s.yaml", *([] if state else ["--no-state"])) as command:
            command.says("started")
            urlopen(f"http://127.0.0.1:{port}", json.dumps([{"n": 1}, {"n": 2}]).encode()).close()
            until(lambda: posted)
            assert command.end() == (0 if state else 1), command.log
        hangs.clear()
        assert not [word for word in ("Cancelled", "stop(", "Traceback") if word in command.log], command.log
        assert ("hook: 2 rows wait for the next start." if state else "gave up 2 waiting rows") in command.log, (
            command.log
        )
        if state:
            with Command("run", "s.yaml"):
                until(lambda: posted[1:] == [1, 2], 90)
