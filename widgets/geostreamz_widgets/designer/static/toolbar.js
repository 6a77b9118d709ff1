// The Designer's toolbar, and the palette and the save box that open under it.
import { palette } from "./palette.js";
import { html, setChildren, setText } from "../../shared/static/dom.js";
import { button, sentence, textBox } from "../../shared/static/inputs.js";
import { statusPill } from "../../shared/static/status.js";

function saveBox(say) {
  const path = textBox({ "aria-label": "Path of the service file", class: "gsz-grow" });
  const note = html("div", { role: "status", class: "gsz-save-note" });
  const replace = button("Replace it", () => say({ do: "save", path: path.value, replace: true, beside: ":save" }), { hidden: "" });
  const node = html("form", { class: "gsz-bar gsz-drawer", hidden: "" }, "Save as", path, html("button", { class: "gsz-primary" }, "Save"), replace, note);
  path.oninput = () => (replace.hidden = true);
  node.onsubmit = (event) => {
    event.preventDefault();
    say({ do: "save", path: path.value, beside: ":save" });
  };
  let heard = null;
  function show(now) {
    if (heard === null) path.value = `${now.name}.yaml`;
    if (heard === (heard = now.heard)) return;
    setText(note, sentence(now.refused[":save"] ?? now.saving.note ?? ""));
    note.classList.toggle("gsz-problem", ":save" in now.refused);
    path.setAttribute("aria-invalid", ":save" in now.refused);
    replace.hidden = !now.saving.confirm;
  }
  return { node, show };
}

// Returns {node, show(snapshot), cancel}. `onAdd` hears that an element has been asked for.
export function toolbar(say, onAdd) {
  const saving = saveBox(say);
  const drawers = new Map();
  function open(opener) {
    for (const [each, drawer] of drawers) {
      if (!opener && drawer.contains(document.activeElement)) each.focus();
      drawer.hidden = each !== opener || !drawer.hidden;
      each.setAttribute("aria-expanded", !drawer.hidden);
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
      say({ do: "add", kind, type });
      onAdd();
    });
    return { kind, menu, node: opener(label, menu.node, { "aria-label": `Add ${kind}` }) };
  });
  const undo = button("Undo", () => say({ do: "undo" }), { title: "Ctrl+Z" });
  const redo = button("Redo", () => say({ do: "redo" }), { title: "Ctrl+Shift+Z" });
  const start = button("Start", () => say({ command: "start" }), { class: "gsz-primary" });
  const pause = button("Pause", () => say({ command: pause.textContent.toLowerCase() }));
  const stop = button("Stop", () => say({ command: "stop" }));
  const name = html("span", { class: "gsz-title" });
  const status = statusPill();
  const changed = html("span", { class: "gsz-changed", role: "status" });
  const errors = html("div", { role: "alert" });
  const group = (...nodes) => html("span", { class: "gsz-row" }, ...nodes);
  const gap = () => html("span", { class: "gsz-grow" });
  const save = opener("Save…", saving.node);
  const node = html("div", {},
    html("div", { class: "gsz-bar" }, name, status.node, changed, gap(), group(start, pause, stop)),
    html("div", { class: "gsz-bar" }, group(...adders.map((each) => each.node)), gap(), group(undo, redo, save)),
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
