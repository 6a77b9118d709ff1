"""What many senders cost `geostreamz run`: its peak memory, and whether idle connections keep a real sender out.

python -m tests.benchmarks.listeners [memory] [idle]
"""

import asyncio
import contextlib
import json
import os
import re
import resource
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import aiohttp

from tests.scenes import FIX, until
from tests.servers import free_port

FILES, IDLE, MEGABYTES = 1_024, 1_100, 15
TOKEN = {"Authorization": "Bearer benchmark"}
ROW = {"id": "a", "t": "2024-01-01T00:00:00Z", "x": 0.5, "y": 0.5, "n": 1}


class Running:
    """A service with one listener and the API, in a process that may open 1,024 files."""

    def __init__(self, way, folder):
        self.way, self.port, self.api, self.log = way, free_port(), free_port(), Path(folder, "log")
        source = {"type": "push"} if way == "api" else {"type": way, "port": self.port, "format": "json"}
        plain = {"version": 1, "name": "s", "definitions": {"fix": FIX.to_plain()}}
        plain["inputs"] = {"feed": source | {"definition": "fix"}}
        plain["outputs"] = {"log": {"type": "file", "from": "feed", "path": "log.csv"}}
        Path(folder, "s.yaml").write_text(json.dumps(plain))
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "geostreamz", "run", "s.yaml", "--api", f"127.0.0.1:{self.api}"],
                cwd=folder,
                stdout=subprocess.DEVNULL,
                stderr=log,
                env=os.environ | {"GEOSTREAMZ_API_TOKEN": "benchmark"},
                preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (FILES, FILES)),
            )
        until(lambda: "The API is at" in self.log.read_text(), 120)
        self.port = self.api if way == "api" else self.port

    async def send(self, session, body):
        """Send one message. A post is repeated after a 408 or a 503, as a sender should."""
        url = f"http://127.0.0.1:{self.port}/{'services/s/inputs/feed/events' if self.way == 'api' else ''}"
        if self.way == "tcp":
            _, writer = await asyncio.open_connection("127.0.0.1", self.port)
            writer.write(body + b"\n")
            writer.close()
            await writer.wait_closed()
        elif self.way == "websocket":
            async with session.ws_connect(url, timeout=aiohttp.ClientWSTimeout(ws_close=600)) as connection:
                await connection.send_bytes(body)
        else:
            while True:
                async with session.post(url, data=Blocks(body), headers=TOKEN) as answer:
                    if answer.status not in (408, 503):
                        return answer.raise_for_status()
        return None

    async def deliver(self, body, senders, rows):
        """Send from all senders at once, and wait until the input has taken every row."""
        options = {"connector": aiohttp.TCPConnector(limit=0), "timeout": aiohttp.ClientTimeout()}
        async with aiohttp.ClientSession(**options) as session:
            await asyncio.gather(*(self.send(session, body) for _ in range(senders)))
            while True:
                async with session.get(f"http://127.0.0.1:{self.api}/metrics", headers=TOKEN) as answer:
                    taken = re.search(r'events_in_total\{[^}]*"feed"[^}]*\} (\S+)', await answer.text())
                if float(taken[1]) == senders * rows:
                    return
                await asyncio.sleep(0.2)


class Blocks(aiohttp.BytesPayload):
    """A body that is written a block at a time, so that the senders' own process stays small."""

    async def write_with_length(self, writer, content_length):
        for start in range(0, self.size, 1 << 18):
            await writer.write(self._value[start : start + (1 << 18)])


@contextlib.contextmanager
def running(way):
    with tempfile.TemporaryDirectory() as folder:
        service = Running(way, folder)
        try:
            yield service
        finally:
            service.process.kill()
            service.process.wait()


def peak_megabytes(way, senders):
    row = json.dumps(ROW | {"id": "a" * 400}).encode()
    rows = MEGABYTES * 10**6 // (len(row) + 1)
    with running(way) as service:
        asyncio.run(service.deliver(b"[" + b",".join([row] * rows) + b"]", senders, rows))
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{service.process.pid}/status").read_text())[1]) / 1024


def past_idle_connections(way):
    """Return how long one event took to get in, and how much was logged meanwhile."""
    with running(way) as service, contextlib.ExitStack() as idle:
        for _ in range(IDLE):
            idle.enter_context(socket.create_connection(("127.0.0.1", service.port)))
        began = time.perf_counter()
        try:
            asyncio.run(asyncio.wait_for(service.deliver(json.dumps(ROW).encode(), 1, 1), 15))
            taken = f"{time.perf_counter() - began:.1f} s"
        except (OSError, aiohttp.ClientError):
            taken = "not within 15 s"
        return taken, service.log.stat().st_size


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (4 * FILES, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    parts, ways = sys.argv[1:] or ["memory", "idle"], ("http", "api", "tcp", "websocket")
    if "idle" in parts:
        print(f"| Beside {IDLE:,} idle connections | An event gets in | Bytes logged |\n|---|---|---|")
        for way in ways:
            print("| {} | {} | {:,} |".format(way, *past_idle_connections(way)), flush=True)
    if "memory" in parts:
        print(f"| {MEGABYTES} MB from each | 8 senders, MB | 80 senders, MB | Ratio |\n|---|---|---|---|")
        for way in ways:
            few, many = (peak_megabytes(way, senders) for senders in (8, 80))
            print(f"| {way} | {few:.0f} | {many:.0f} | {many / few:.2f} |", flush=True)
