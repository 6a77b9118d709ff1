// The Designer's toolbar, and the palette and the save box that open under it.
import { palette } from "./palette.js";
import { html, setChildren, setText } from "../../shared/static/dom.js";
import { button, sentence, textBox } from "../../shared/static/inputs.js";
import { statusPill } from "../../shared/static/status.js";

function saveBox(send) {
  const path = textBox({ "aria-label": "Path of the service file", class: "gsz-grow" });
  const note = html("div", { role: "status", class: "gsz-save-note" });
  const replace = button("Replace it", () => send({ do: "save", path: path.value, replace: true, beside: ":save" }), { hidden: "" });
  const node = html("form", { class: "gsz-bar gsz-drawer", hidden: "" }, "Save as", path, html("button", { class: "gsz-primary" }, "Save"), replace, note);
  path.oninput = () => (replace.hidden = true);
  node.onsubmit = (event) => {
    event.preventDefault();
    send({ do: "save", path: path.value, beside: ":save" });
  };
  let handled = null;
  function show(now) {
    if (handled === null) path.value = `${now.name}.yaml`;
    if (handled === (handled = now.handled)) return;
    setText(note, sentence(now.refused[":save"] ?? now.saving.note ?? ""));
    note.classList.toggle("gsz-problem", ":save" in now.refused);
    path.setAttribute("aria-invalid", ":save" in now.refused);
    replace.hidden = !now.saving.confirm;
  }
  return { node, show };
}

// Returns {node, show(snapshot), cancel}. `onAdd` hears that an element has been asked for.
export function toolbar(send, onAdd) {
  const saving = saveBox(send);
  const drawers = new Map();
  function open(opener) {
    for (const [toggler, drawer] of drawers) {
      if (!opener && drawer.contains(document.activeElement)) toggler.focus();
      drawer.hidden = toggler !== opener || !drawer.hidden;
      toggler.setAttribute("aria-expanded", !drawer.hidden);
    }
    drawers.get(opener)?.querySelector("input, button:enabled")?.focus();
  }
  function opener(label, drawer, attributes) {
    const node = button(label, () => open(node), { "aria-expanded": false, ...attributes });
    drawers.set(node, drawer);
    return node;
  }
  const menus = { input: "+ Input", step: "+ Step", output: "+ Output" };
  const adders = Object.entries(menus).map(([kind, label]) => {
    const menu = palette(kind, (type) => {
      open(null);
      send({ do: "add", kind, type });
      onAdd();
    });
    return { kind, menu, node: opener(label, menu.node, { "aria-label": `Add ${kind}` }) };
  });
  const undo = button("Undo", () => send({ do: "undo" }), { title: "Ctrl+Z" });
  const redo = button("Redo", () => send({ do: "redo" }), { title: "Ctrl+Shift+Z" });
  const start = button("Start", () => send({ command: "start" }), { class: "gsz-primary" });
  const pause = button("Pause", () => send({ command: pause.textContent.toLowerCase() }));
  const stop = button("Stop", () => send({ command: "stop" }));
  const name = html("span", { class: "gsz-title" });
  const status = statusPill();
  const changed = html("span", { class: "gsz-changed", role: "status" });
  const errors = html("div", { role: "alert" });
  const group = (...nodes) => html("span", { class: "gsz-row" }, ...nodes);
  const gap = () => html("span", { class: "gsz-grow" });
  const save = opener("Save…", saving.node);
  const node = html("div", {},
    html("div", { class: "gsz-bar" }, name, status.node, changed, gap(), group(start, pause, stop)),
    html("div", { class: "gsz-bar" }, group(...adders.map((adder) => adder.node)), gap(), group(undo, redo, save)),
    ...drawers.values(), errors);

  function show(now) {
    const active = ["running", "paused", "failing"].includes(now.status);
    setText(name, now.name);
    status.show(now);
    setText(changed, now.changed ? "Changes to apply" : "");
    setText(start, active ? "Apply" : "Start");
    setText(pause, now.status === "paused" ? "Resume" : "Pause");
    start.disabled = active ? !now.changed : !now.graph.nodes.length;
    [pause.disabled, stop.disabled] = [!active, !active && now.status !== "scheduled"];
    [undo.disabled, redo.disabled] = [!now.undo, !now.redo];
    for (const { kind, menu } of adders) menu.show(now.palette[kind]);
    saving.show(now);
    const texts = [sentence(now.refused[""] ?? ""), ...now.errors].filter(Boolean);
    setChildren(errors, texts.map((text) => html("div", { class: "gsz-error" }, text)));
  }
  return { node, show, cancel: () => open(null) };
}
