"""Frames a second that real JupyterLab paints of 50,000 moving tracks: LiveMap, and ipyleaflet's GeoJSON layer.

python -m tests.benchmarks.frames

Chromium is driven over a bare DevTools connection, since Playwright traces every WebSocket frame.
"""

import asyncio
import contextlib
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import aiohttp

TRACKS = 50_000
REPORTS = 10  # a second, by each track
SECONDS = 10
GEOJSON_FRAMES = 2
PATIENCE_SECONDS = 45

LIVE_MAP = f"""
import ipyleaflet, numpy as np, pandas as pd
import geostreamz as gs, geostreamz_widgets as gw

ROUNDS, rng = 20, np.random.default_rng(0)
centres, phases = rng.uniform((-74.2, 40.55), (-73.7, 40.85), ({TRACKS}, 2)), rng.uniform(0, 2 * np.pi, {TRACKS})
angles = phases + 2 * np.pi * np.arange(ROUNDS)[:, None] / ROUNDS
x, y = centres[:, 0] + 0.01 * np.cos(angles), centres[:, 1] + 0.008 * np.sin(angles)
rows = pd.DataFrame({{
    "id": np.tile([f"vehicle-{{n}}" for n in range({TRACKS})], ROUNDS),
    "time": pd.to_datetime(1_700_000_000_000 + np.arange(x.size) * 1000 // {TRACKS * REPORTS}, unit="ms", utc=True),
    "x": x.ravel(), "y": y.ravel(), "knots": np.tile(rng.uniform(0, 20, {TRACKS}), ROUNDS),
}})
service = gs.Service("frames")
vehicle = gs.Definition.infer(rows, track_id="id", time="time", x="x", y="y")
flow = service.input(gs.inputs.Frame(rows, speed=1, loop=True), vehicle, name="vehicles")
view = dict(center=(40.7, -73.95), zoom=10.5, layers=[])
shown = gw.LiveMap(flow, color="knots", **view)
service.start()
shown
"""
GEOJSON = """
service.stop()

def move(round):
    points = [{"type": "Point", "coordinates": place} for place in np.column_stack([x[round], y[round]]).tolist()]
    features = [{"type": "Feature", "properties": {}, "geometry": point} for point in points]
    layer.data = {"type": "FeatureCollection", "features": features}

shown.close()
shown = ipyleaflet.Map(prefer_canvas=True, zoom_snap=0.5, layout={"height": "520px"}, **view)
nothing = {"type": "FeatureCollection", "features": []}
shown.add(layer := ipyleaflet.GeoJSON(data=nothing, point_style={"radius": 1.5, "weight": 0, "fillOpacity": 1}))
shown
"""
# A frame of the LiveMap counts if its pixels differ from the last, and an animation frame follows it.
COUNTERS = """
window.frames_painted = window.arcs = 0;
const context = CanvasRenderingContext2D.prototype, { putImageData, arc } = context;
let last = 0;
context.putImageData = function (image, ...rest) {
  const pixels = new Uint32Array(image.data.buffer);
  let sum = 0;
  for (let i = 0; i < pixels.length; i += 7) sum = (Math.imul(sum, 31) + pixels[i]) | 0;
  if (sum !== last) requestAnimationFrame(() => frames_painted++);
  last = sum;
  return putImageData.call(this, image, ...rest);
};
context.arc = function (...given) { arcs++; return arc.apply(this, given); };
null
"""
NOTEBOOK = "window.jupyterapp?.shell.currentWidget"


class Tab:
    def __init__(self, socket):
        self._socket = socket

    async def call(self, method, **params):
        await self._socket.send_json({"id": 1, "method": method, "params": params})
        while "id" not in (reply := await self._socket.receive_json(timeout=PATIENCE_SECONDS)):
            pass
        return reply.get("result", {})

    async def evaluate(self, script):
        result = await self.call("Runtime.evaluate", expression=script, awaitPromise=True, returnByValue=True)
        if "exceptionDetails" in result:
            raise RuntimeError(result["exceptionDetails"])
        return result.get("result", {}).get("value")

    async def run(self, source):
        await self.evaluate(f"{NOTEBOOK}.content.model.cells.get(0).sharedModel.setSource({json.dumps(source)})")
        if not await self.evaluate("jupyterapp.commands.execute('notebook:run-cell')"):
            raise RuntimeError(await self.evaluate("document.querySelector('.jp-OutputArea').innerText"))

    async def python(self, expression):
        request = json.dumps({"code": "", "user_expressions": {"value": expression}})
        reply = f"{NOTEBOOK}.sessionContext.session.kernel.requestExecute({request}).done"
        return await self.evaluate(f"{reply}.then((reply) => reply.content.user_expressions.value.data['text/plain'])")


async def until(condition):
    async with asyncio.timeout(PATIENCE_SECONDS):
        while not (value := await condition()):
            await asyncio.sleep(0.1)
    return value


async def text_of(folder, pattern):
    return "".join(path.read_text() for path in folder.glob(pattern))


@contextlib.contextmanager
def running(command, **options):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options) as process:
        try:
            yield
        finally:
            process.terminate()


@contextlib.asynccontextmanager
async def notebook():
    """Give a tab with an empty notebook, in a JupyterLab and a Chromium of their own."""
    chromium = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if chromium is None:
        sys.exit("This needs chromium, chromium-browser or google-chrome on PATH.")
    async with contextlib.AsyncExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
        empty = {"cells": [], "metadata": metadata, "nbformat": 4, "nbformat_minor": 5}
        (home / "frames.ipynb").write_text(json.dumps(empty))
        folders = ["JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"]
        token = secrets.token_hex(16)
        environment = os.environ | {name: str(home / name) for name in folders} | {"JUPYTER_TOKEN": token}
        lab = [sys.executable, "-m", "jupyterlab", "--no-browser", "--ip=127.0.0.1", "--allow-root"]
        lab += ["--LabApp.expose_app_in_browser=True", "--LabApp.news_url=", "--LabApp.extension_manager=readonly"]
        lab += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
        stack.enter_context(running(lab, cwd=home, env=environment))
        browser = [chromium, "--headless", "--remote-debugging-port=0", f"--user-data-dir={home}/tab"]
        browser += ["--window-size=1440,1000", "--no-proxy-server", "--disable-background-networking"]
        browser += ["--disable-dev-shm-usage", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            browser.append("--no-sandbox")  # Chromium will not start as root with it
        stack.enter_context(running(browser))
        port = (await until(lambda: text_of(home, "tab/DevToolsActivePort"))).split()[0]
        url = json.loads(await until(lambda: text_of(home, "JUPYTER_RUNTIME_DIR/jpserver-*.json")))["url"]
        session = await stack.enter_async_context(aiohttp.ClientSession())

        async def answers():
            with contextlib.suppress(aiohttp.ClientError):
                async with session.get(f"{url}api") as response:
                    return response.ok

        await until(answers)
        async with session.put(f"http://127.0.0.1:{port}/json/new") as response:
            page = await response.json()
        tab = Tab(await stack.enter_async_context(session.ws_connect(page["webSocketDebuggerUrl"])))
        await tab.call("Emulation.setFocusEmulationEnabled", enabled=True)  # or JupyterLab has no current notebook
        await tab.call("Page.navigate", url=f"{url}lab/tree/frames.ipynb?token={token}")
        await until(
            lambda: tab.evaluate(f"{NOTEBOOK}?.sessionContext?.session?.kernel?.connectionStatus === 'connected'")
        )
        await tab.evaluate("jupyterapp.restored.then(() => null)")
        await tab.python("1")
        yield tab


async def live_map(tab):
    """Return the frames painted and the events taken in, each a second."""
    await tab.run(LIVE_MAP)
    await tab.evaluate("document.querySelector('.jp-OutputArea').scrollIntoView()")
    await until(lambda: tab.evaluate("frames_painted > 10"))

    async def counts():
        events = await tab.python("int(service.stats()['in'].iloc[0])")
        return await tab.evaluate("frames_painted"), int(events), time.monotonic()

    before = await counts()
    await asyncio.sleep(SECONDS)
    frames, events, seconds = (end - start for start, end in zip(before, await counts(), strict=True))
    return frames / seconds, events / seconds


async def geojson(tab):
    """Return the frames a second. It is given each when it has painted the last, and no service runs beside it."""
    await tab.run(GEOJSON)
    await until(
        lambda: tab.evaluate("!document.querySelector('.gsz-map') && !!document.querySelector('.leaflet-pane')")
    )
    began = time.monotonic()
    for frame in range(GEOJSON_FRAMES):
        await tab.evaluate("arcs = 0")
        await tab.python(f"move({frame})")
        await until(lambda: tab.evaluate(f"new Promise(requestAnimationFrame).then(() => arcs >= {TRACKS})"))
    return GEOJSON_FRAMES / (time.monotonic() - began)


async def main():
    async with notebook() as tab:
        await tab.evaluate(COUNTERS)
        ours, events = await live_map(tab)
        print(f"LiveMap        {ours:6.2f} frames a second of {TRACKS:,} tracks, from {events:,.0f} events a second")
        theirs = await geojson(tab)
        print(f"GeoJSON layer  {theirs:6.2f} frames a second; LiveMap paints {ours / theirs:,.0f} times as many")


if __name__ == "__main__":
    asyncio.run(main())
