"""Real servers on the loopback address, and what it takes to run them."""

import contextlib
import itertools
import os
import socket

import pytest
import trustme
from aiohttp import web

from geostreamz.loop_thread import LoopThread


@contextlib.contextmanager
def web_server(handler, **site):
    """Serve every path with `handler`, and yield the server's URL."""
    background = LoopThread("test server")

    async def start():
        application = web.Application(client_max_size=1 << 28)
        application.router.add_route("*", r"/{path:[\s\S]*}", handler)
        runner = web.AppRunner(application, shutdown_timeout=0.1, access_log=None)
        await runner.setup()
        background.exits.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", site.pop("port", 0), backlog=1024, **site).start()
        return runner.addresses[0][1]

    try:
        yield f"{'https' if 'ssl_context' in site else 'http'}://127.0.0.1:{background.run(start)}"
    finally:
        background.close()


def _ports():
    """Yield ports below those that the system hands out by itself, from a block that parallel workers do not share."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    for number in itertools.count(os.getpid()):
        yield 20_000 + 1_500 * (worker % 8) + number % 1_500


_PORTS = _ports()


def free_port():
    """Return a port that nothing listens on, and that no connection or other test will take meanwhile."""
    while True:
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port := next(_PORTS)))
            return port


def certificates(folder):
    """Write a private CA and a certificate for this machine. Return the `tls` of a listener, and of its clients."""
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1", "localhost")
    files = {name: folder / f"{name}.pem" for name in ("ca", "cert", "key")}
    for file, pem in zip(
        files.values(), (authority.cert_pem, issued.cert_chain_pems[0], issued.private_key_pem), strict=True
    ):
        pem.write_to_path(file)
    return {"cert": str(files["cert"]), "key": str(files["key"])}, {"ca": str(files["ca"])}


is_allowed = True
"""Whether the test that is running may start a server."""


def need(found, what):
    """Skip a test whose server is not installed. Where all must be, fail it."""
    assert is_allowed, f"this test starts {what}, so mark it with pytest.mark.server"
    if not found:
        (pytest.fail if os.environ.get("GEOSTREAMZ_NEED_SERVERS") else pytest.skip)(f"{what} is not installed")
    return found
