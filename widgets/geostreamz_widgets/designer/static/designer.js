// The browser's end of designer/panel.py.
import { toolbar } from "./toolbar.js";
import { flowGraph } from "./graph.js";
import { problemBar } from "./problem_bar.js";
import { openChannel } from "./channel.js";
import { html, setText } from "../../shared/static/dom.js";
import { button, sentence, setChoices } from "../../shared/static/inputs.js";
import { elementForm } from "./form.js";
import { code, ownKeys, table, tabs } from "../../shared/static/parts.js";
import { subscribe } from "../../shared/static/snapshots.js";

const TABS = { "Rows out": "out", "Rows in": "in", Rejects: "rejects", Fields: "fields", Notices: "notices", Python: "python" };

function rowsPane(title, send) {
  const [note, grid] = [html("span", { class: "gsz-quiet gsz-grow" }), table(title, "")];
  const ask = button("Preview", null, { hidden: "" });
  const map = button("Map", null, { hidden: "", title: "See these events on a map" });
  const ports = html("select", { "aria-label": `Port of ${title}`, hidden: "" });
  ports.onchange = () => send({ do: "port", port: ports.value || null });
  function show({ pane, form }) {
    ports.hidden = !pane.ports;
    setChoices(ports, (pane.ports ?? []).map((port) => [port ?? "", port ?? "out"]), pane.port ?? "");
    setText(note, pane.note);
    ask.hidden = !pane.ask;
    map.hidden = title !== "Rows out" || !form;
    map.onclick = () => send({ do: "map", key: form.key });
    ask.onclick = () => send({ do: "preview", key: form.key });
    grid.node.setAttribute("aria-busy", Boolean(pane.busy));
    if (!pane.busy) grid.show(pane.table);
    grid.node.hidden = !grid.node.querySelector("td");
  }
  return { node: html("div", {}, html("div", { class: "gsz-pane-note" }, ports, note, ask, map), grid.node), show };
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
  let [seeking, tab, editor] = [null, "out", null];
  const bar = toolbar(channel, () => (seeking = "first"));
  const form = elementForm(channel, bar.chooseType);
  const graph = flowGraph(channel.send, form.focus, (link) => bar.chooseType("step", { do: "insert", ...link }));
  const problems = problemBar(graph.tools, (key) => ((seeking = "problem"), channel.send({ do: "select", key })));
  const titles = Object.keys(TABS);
  const panes = Object.fromEntries(titles.map((title) => [title, title === "Python" ? pythonPane() : rowsPane(title, channel.send)]));
  const details = tabs(Object.fromEntries(titles.map((title) => [title, panes[title].node])), (title) => {
    if (tab !== (tab = TABS[title])) channel.send({ do: "tab", tab });
  });
  details.node.classList.add("gsz-design-details");
  const editorTitle = html("b", { class: "gsz-grow" });
  const unapplied = html("span", { class: "gsz-flag", role: "status" });
  const discard = button("Discard", () => channel.send({ do: "close editor", discard: true }), { "aria-label": "Discard the editor's changes" });
  const editorBar = html("div", { class: "gsz-bar gsz-editor-bar", hidden: "" }, editorTitle, unapplied, discard, button("Close", () => channel.send({ do: "close editor" }), { "aria-label": "Close the editor" }));
  const root = ownKeys(html("div", { class: "gsz gsz-board", tabindex: -1 }, bar.node, graph.node, problems.node, html("div", { class: "gsz-design-body" }, form.node, details.node), editorBar));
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
    problems.show(now);
    details.rename("Notices", now.notices ? `Notices (${now.notices})` : "Notices");
    form.node.inert = now.silent;
    const title = titles.find((candidate) => TABS[candidate] === now.pane.tab);
    panes[title].show(now);
    if (current) {
      form.show(now.form && { ...now.form, fenceColumns: now.answer.columns }, now.refused);
      if (tab !== (tab = now.pane.tab)) details.choose(title);
      if (seeking) form.focus(seeking === "problem");
      seeking = null;
    }
    setText(editorTitle, now.editor);
    setText(unapplied, now.unapplied ? "Not applied yet. Close, Save and Start apply it." : "");
    [editorBar.hidden, discard.hidden] = [!now.editor, !now.unapplied];
    if (editor !== (editor = now.editor) && editor && focused) editorBar.scrollIntoView({ block: "center" });
    // When what had the focus is gone, the next key must not reach the notebook, where it could delete the cell.
    if (focused && (!root.contains(document.activeElement) || document.activeElement.disabled)) root.focus({ preventScroll: true });
  });
  return () => (channel.flush(), stop());
}

export default { render };
