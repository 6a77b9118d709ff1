// The browser's end of designer/panel.py.
import { toolbar } from "./toolbar.js";
import { flowGraph } from "./graph.js";
import { openChannel } from "./channel.js";
import { html, setText } from "../../shared/static/dom.js";
import { button, sentence, setChoices } from "../../shared/static/inputs.js";
import { elementForm } from "./form.js";
import { code, ownKeys, table, tabs } from "../../shared/static/parts.js";
import { subscribe } from "../../shared/static/snapshots.js";

const TABS = { "Rows out": "out", "Rows in": "in", Rejects: "rejects", Fields: "fields", Python: "python" };

function rowsPane(title, send) {
  const [note, grid] = [html("span", { class: "gsz-quiet gsz-grow" }), table(title, "")];
  const ask = button("Preview", null, { hidden: "" });
  const ports = html("select", { "aria-label": `Port of ${title}`, hidden: "" });
  ports.onchange = () => send({ do: "port", port: ports.value || null });
  function show({ pane, form }) {
    ports.hidden = !pane.ports;
    setChoices(ports, (pane.ports ?? []).map((port) => [port ?? "", port ?? "out"]), pane.port ?? "");
    setText(note, pane.note);
    ask.hidden = !pane.ask;
    ask.onclick = () => send({ do: "preview", key: form.key });
    grid.node.setAttribute("aria-busy", Boolean(pane.busy));
    if (!pane.busy) grid.show(pane.table);
    grid.node.hidden = !grid.node.querySelector("td");
  }
  return { node: html("div", {}, html("div", { class: "gsz-pane-note" }, ports, note, ask), grid.node), show };
}

function pythonPane() {
  const [note, source] = [html("div", { class: "gsz-pane-note gsz-quiet" }), code("Python of the service")];
  function show({ python }) {
    setText(note, sentence(python.note ?? ""));
    source.show(python.code ?? "");
    [note.hidden, source.node.hidden] = [!python.note, !python.code];
  }
  return { node: html("div", {}, note, source.node), show };
}

function render({ model, el }) {
  const channel = openChannel(model);
  let [adding, tab, editor] = [false, "out", null];
  const form = elementForm(channel);
  const bar = toolbar(channel.send, () => (adding = true));
  const graph = flowGraph(channel.send, form.focus);
  const titles = Object.keys(TABS);
  const panes = Object.fromEntries(titles.map((title) => [title, title === "Python" ? pythonPane() : rowsPane(title, channel.send)]));
  const details = tabs(Object.fromEntries(titles.map((title) => [title, panes[title].node])), (title) => {
    if (tab !== (tab = TABS[title])) channel.send({ do: "tab", tab });
  });
  details.node.classList.add("gsz-design-details");
  const editorTitle = html("b", { class: "gsz-grow" });
  const editorBar = html("div", { class: "gsz-bar gsz-editor-bar", hidden: "" }, editorTitle, button("Close", () => channel.send({ do: "close editor" }), { "aria-label": "Close the editor" }));
  const root = ownKeys(html("div", { class: "gsz gsz-board", tabindex: -1 }, bar.node, graph.node, html("div", { class: "gsz-design-body" }, form.node, details.node), editorBar));
  el.append(root);

  root.addEventListener("focusout", channel.flush);
  root.addEventListener("keydown", (event) => {
    if (event.key === "Escape") bar.cancel(), graph.cancel();
    // In a text box these keys undo the typing.
    const typing = event.target.matches("textarea, input:not([type=checkbox])");
    const way = { z: event.shiftKey ? "redo" : "undo", y: "redo" }[event.key?.toLowerCase()];
    if (!way || typing || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    channel.send({ do: way });
  });

  const stop = subscribe(model, root, (now) => {
    const focused = root.contains(document.activeElement);
    const current = channel.isCurrent(now);
    bar.show(now);
    graph.show(now);
    const title = titles.find((candidate) => TABS[candidate] === now.pane.tab);
    panes[title].show(now);
    if (current) {
      form.show(now.form, now.refused);
      if (tab !== (tab = now.pane.tab)) details.choose(title);
      if (adding) form.focus();
      adding = false;
    }
    setText(editorTitle, now.editor);
    editorBar.hidden = !now.editor;
    if (editor !== (editor = now.editor) && editor && focused) editorBar.scrollIntoView({ block: "center" });
    // When what had the focus is gone, the next key must not reach the notebook, where it could delete the cell.
    if (focused && (!root.contains(document.activeElement) || document.activeElement.disabled)) root.focus({ preventScroll: true });
  });
  return () => (channel.flush(), stop());
}

export default { render };
