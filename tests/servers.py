"""A real web server on the loopback address, whose answers a test writes."""

import contextlib

from aiohttp import web

from geostreamz.resources.background import Background


@contextlib.contextmanager
def web_server(handler, **site):
    """Serve every path with `handler`, and yield the server's URL."""
    background = Background("test server")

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
