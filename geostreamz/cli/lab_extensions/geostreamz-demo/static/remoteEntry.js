// A JupyterLab extension that runs the notebook which `geostreamz demo` opens, unless its kernel has run a cell.
// It imports nothing, so it is written as the container that a build would make of it.
{
  async function runWhenOpen(app) {
    const { geostreamzDemo: path } = JSON.parse(document.getElementById("jupyter-config-data").textContent);
    if (!path) return;
    await app.restored;
    while (app.shell.currentWidget?.context?.path !== path) await new Promise((resolve) => setTimeout(resolve, 100));
    const panel = app.shell.currentWidget;
    await Promise.all([panel.context.ready, panel.sessionContext.ready]);
    const reply = await panel.sessionContext.session?.kernel?.requestExecute({ code: "", silent: true }).done;
    if (reply?.content.execution_count === 0 && app.shell.currentWidget === panel) await app.commands.execute("notebook:run-all-cells");
  }

  const plugin = { id: "geostreamz-demo:run", autoStart: true, activate: (app) => void runWhenOpen(app) };
  window._JUPYTERLAB ??= {};
  window._JUPYTERLAB["geostreamz-demo"] = { init() {}, get: async () => () => ({ __esModule: true, default: plugin }) };
}
