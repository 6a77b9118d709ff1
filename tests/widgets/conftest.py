"""Real JupyterLab, started by `geostreamz demo`, and Chromium to drive it."""

import contextlib
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path
from types import SimpleNamespace

import pytest

import geostreamz as gs
import geostreamz_widgets as gw
from geostreamz.cli.tutorials import copy_to
from tests.scenes import until

PATIENCE_SECONDS = 60


@pytest.fixture(scope="session")
def chromium():
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no chromium, chromium-browser or google-chrome on PATH")
    return path


@pytest.fixture(scope="module")
def browser(chromium):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        # No name resolves, so no tile is asked of another host. The tabs share a cache, and so open sooner.
        only_loopback = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=chromium, args=only_loopback)
        yield browser.new_context(viewport={"width": 1440, "height": 900})
        browser.close()


@pytest.fixture(scope="session")
def server(chromium, tmp_path_factory):
    with serving(tmp_path_factory.mktemp("jupyter")) as started:
        yield started


@contextlib.contextmanager
def serving(home, application="jupyterlab", base=""):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    token = secrets.token_hex(16)
    environment = os.environ | {
        # So that the kernel imports the same packages as the tests.
        "PYTHONPATH": os.pathsep.join(str(Path(package.__file__).parent.parent) for package in (gs, gw)),
        "JUPYTER_TOKEN": token,
        "JUPYTERLAB_SETTINGS_DIR": str(home / "settings"),
        "JUPYTERLAB_WORKSPACES_DIR": str(home / "workspaces"),
        "IPYTHONDIR": str(home / "ipython"),
        **{f"JUPYTER_{name}_DIR": str(home / name.lower()) for name in ("CONFIG", "DATA", "RUNTIME")},
    }
    command = [sys.executable, "-m", "geostreamz", "demo", "--dir", str(home / "tutorials"), "--no-browser"]
    if application == "notebook":
        copy_to(home / "tutorials")
        command = [sys.executable, "-m", "notebook", f"--ServerApp.root_dir={home / 'tutorials'}", "--no-browser"]
        command += ["--allow-root", "--JupyterNotebookApp.expose_app_in_browser=True"]
    command += [f"--ServerApp.base_url={base}/", "--port", str(port), "--ip=127.0.0.1", "--ServerApp.port_retries=0"]
    command += ["--LabApp.expose_app_in_browser=True", "--LabApp.news_url=", "--LabApp.extension_manager=readonly"]
    command += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    with (home / "log").open("w") as log:
        process = subprocess.Popen(command, env=environment, cwd=home, stdout=log, stderr=subprocess.STDOUT)
    url = f"http://127.0.0.1:{port}{base}"

    def answers():
        assert process.poll() is None, (home / "log").read_text()
        try:
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/api", timeout=5).close()
        except OSError:
            return False
        return True

    try:
        until(answers, PATIENCE_SECONDS)
        yield SimpleNamespace(url=url, token=token, folder=home / "tutorials")
    finally:
        process.terminate()
        try:
            process.wait(20)
        except subprocess.TimeoutExpired:
            process.kill()


class Lab:
    """A tab with one notebook open."""

    def __init__(self, browser, server):
        self.server = server
        self.page = browser.new_page()
        self.page.set_default_timeout(PATIENCE_SECONDS * 1000)
        self.errors = []
        self.page.on("pageerror", lambda error: self.errors.append(error.stack or error.message))

    def open(self, name=None):
        """Open a new notebook or, with no name, the address that `geostreamz demo` prints."""
        path = ""
        if name:
            kernel = {"name": "python3", "display_name": "Python 3"}
            notebook = {"cells": [], "metadata": {"kernelspec": kernel}, "nbformat": 4, "nbformat_minor": 5}
            (self.server.folder / f"{name}.ipynb").write_text(json.dumps(notebook))
            path = f"lab/workspaces/{name}/tree/{name}.ipynb"
        self.page.goto(f"{self.server.url}/{path}?token={self.server.token}")
        self.wait_for_kernel()

    def reload(self):
        self.command("docmanager:save")
        self.page.reload()
        self.wait_for_kernel()

    def restart_kernel(self):
        self.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        self.wait_for_kernel()

    def close(self):
        self.page.evaluate("window.jupyterapp?.serviceManager.sessions.shutdownAll()")
        self.page.close()

    def command(self, name, **arguments):
        self.page.evaluate("async ([n, a]) => { await jupyterapp.commands.execute(n, a) }", [name, arguments])

    def run(self, source, *, wait=True):
        """Make `source` the notebook's first cell, and run it. The cell keeps its id."""
        self.page.evaluate(
            """async ([source, wait]) => {
                const notebook = jupyterapp.shell.currentWidget.content;
                notebook.model.cells.get(0).sharedModel.setSource(source);
                notebook.activeCellIndex = 0;
                const running = jupyterapp.commands.execute("notebook:run-cell");
                if (wait) await running;
            }""",
            [source, wait],
        )
        assert not self.cell_errors()

    def cell_errors(self):
        return self.page.evaluate(
            """jupyterapp.shell.currentWidget.content.model.toJSON().cells.flatMap((cell) => cell.outputs ?? [])
                .filter((output) => output.output_type === "error").map((output) => output.traceback.join("\\n"))"""
        )

    def python(self, code="", *, value="None", wait=True):
        """Run `code` in the kernel, outside any cell, and return the expression `value` by way of JSON."""
        reply = self.page.evaluate(
            """async ([code, value, wait]) => {
                const { kernel } = jupyterapp.shell.currentWidget.sessionContext.session;
                const { done } = kernel.requestExecute({ code, user_expressions: { value }, store_history: false });
                return wait ? (await done).content : null;
            }""",
            [code, f"__import__('json').dumps({value}).encode().hex()", wait],
        )
        if not wait:
            return None
        assert reply["status"] == "ok", reply
        result = reply["user_expressions"]["value"]
        assert result["status"] == "ok", result
        return json.loads(bytes.fromhex(result["data"]["text/plain"].strip("'")))

    def ink(self, pane):
        """Return the `count` of painted pixels on the last map's pane and their mean `x` and `y`, or None."""
        return self.page.evaluate(
            """(pane) => {
                const canvas = [...document.querySelectorAll(`canvas.gsz-${pane}`)].at(-1);
                if (!canvas?.width) return null;
                const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
                let [count, x, y] = [0, 0, 0];
                for (let i = 0; i < data.length / 4; i++) {
                    if (data[4 * i + 3]) count++, x += i % canvas.width + 0.5, y += Math.floor(i / canvas.width) + 0.5;
                }
                const { left, top } = canvas.getBoundingClientRect();
                return count ? { count, x: left + x / count, y: top + y / count } : null;
            }""",
            pane,
        )

    def wait_for_kernel(self):
        self.page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.connectionStatus === 'connected'"
        )
        self.page.evaluate("jupyterapp.restored.then(() => null)")
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")
        self.python()


@pytest.fixture(scope="module")
def new_lab(browser, server):
    """Opens a tab. Close it when done."""
    return lambda: Lab(browser, server)


@pytest.fixture
def lab(new_lab):
    lab = new_lab()
    yield lab
    lab.close()
