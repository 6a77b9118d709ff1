// The browser's end of fence_panel.py.
import { html, setText } from "../../../shared/static/dom.js";
import { Drawing } from "./fence_drawing.js";
import { fenceFiles } from "./fence_files.js";
import { fenceForm, fenceList } from "./fence_list.js";
import { findLeaflet } from "../../../map/static/leaflet_of.js";
import { code, draftOffer, ownKeys, tabs } from "../../../shared/static/parts.js";
import { subscribe } from "../../../shared/static/snapshots.js";

const TOOLS = {
  Polygon: "Click each corner, and then the first one again. Esc cancels.",
  Rectangle: "Click one corner, and then the opposite one. Esc cancels.",
  Circle: "Click the centre, and then the edge. Esc cancels.",
};

function render({ model, el }) {
  const send = (action, more = {}) => model.send({ do: action, ...more });
  let [drawing, latest, answered, seek] = [null, null, null, false];

  const tools = Object.keys(TOOLS).map((name) => {
    const button = html("button", { type: "button", "aria-pressed": false, "data-shape": name.toLowerCase(), disabled: "" }, name);
    button.onclick = () => {
      drawing.use(drawing.tool === name ? null : name);
      if (drawing.tool) drawing.map.getContainer().focus({ preventScroll: true });
    };
    return button;
  });
  const undo = html("button", { type: "button", disabled: "" }, "Undo");
  undo.onclick = () => send("undo");
  const hint = html("span", { class: "gsz-quiet gsz-grow gsz-fence-hint", role: "status" });
  const problem = html("div", { class: "gsz-problem", role: "alert" });
  const unsaved = html("span", { class: "gsz-flag", role: "status" });
  const offer = draftOffer("fences", send);
  const bar = html("div", { class: "gsz gsz-bar" }, html("span", { class: "gsz-title" }, "Geofences"),
    html("div", { class: "gsz-fence-tools", role: "group", "aria-label": "Draw a fence" }, ...tools), hint, unsaved, undo, problem, offer.node);

  const list = fenceList(send, () => (seek = true));
  const form = fenceForm(send);
  const files = fenceFiles(model, send);
  const python = code("Python that rebuilds the fences");
  const foot = tabs({ Python: python.node, Import: files.importing, Save: files.saving });
  el.classList.add("gsz-fence-panel");
  el.append(bar, html("div", { class: "gsz gsz-fence-side" }, list.node, form.node), html("div", { class: "gsz gsz-fence-foot" }, foot.node));
  ownKeys(el);

  function advise() {
    const shape = latest?.selected?.shape;
    const editing = shape?.polygons && !shape.rectangle
      ? "Drag a handle to reshape, or the middle to move. Right-click a corner to remove it."
      : "Drag a handle to resize, or the middle to move.";
    const idle = latest?.count ? "Draw a fence, or click one to edit it." : "Choose a shape, and draw it on the map.";
    setText(hint, TOOLS[drawing?.tool] ?? shape?.fixed ?? (shape ? editing : idle));
  }

  function show(content) {
    latest = content;
    const { selected, answer } = content;
    const fresh = answered !== null && answer.number !== answered ? answer : null;
    answered = answer.number;
    list.show(content, fresh);
    form.show(content, fresh);
    files.show(content, fresh);
    python.show(content.python);
    Object.assign(undo, { disabled: !content.undo, title: content.undo ? `Undo ${content.undo}` : "Nothing to undo" });
    if (fresh) setText(problem, (["draw", "reshape", "delete", "undo", "restore"].includes(fresh.to) && fresh.problem) || content.trouble);
    setText(unsaved, content.unsaved ? "Not saved" : "");
    offer.show(content.offer);
    for (const tool of tools) tool.disabled = content.silent || !drawing;
    if (selected && fresh && (seek || fresh.to === "undo")) drawing?.bringIntoView(selected.shape);
    seek &&= !fresh;
    drawing?.show(selected);
    advise();
  }

  function onKey(event) {
    const { key, target } = event;
    if (!drawing || target.matches("input, select, pre")) return;
    if (key === "Escape" && drawing.tool) drawing.use(null);
    else if (key === "Escape" && latest?.selected) send("select", { key: null });
    else if (key === "Enter" && drawing.tool && !target.matches("button")) drawing.complete();
    else if (key === "Delete" && latest?.selected) send("delete", { key: latest.selected.key });
    else if (key === "z" && (event.ctrlKey || event.metaKey)) send("undo");
    else return;
    event.preventDefault();
    event.stopPropagation();
  }

  const frame = () => el.closest(".gsz-fence-editor");
  const stopLooking = findLeaflet(model, (container) => frame()?.contains(container), (map) => {
    drawing = new Drawing(map, {
      drawn: (shape) => send("draw", { shape }),
      reshaped: (key, shape) => send("reshape", { key, shape }),
      clicked: (place) => send("select_at", { place }),
      tool(tool) {
        for (const button of tools) button.setAttribute("aria-pressed", button.textContent === tool);
        advise();
      },
    });
    map.on("unload", () => (drawing.ended.abort(), (drawing = null)));
    frame().addEventListener("keydown", onKey, { signal: drawing.ended.signal });
    drawing.show(latest?.selected);
    for (const button of tools) button.disabled = false;
  });
  const unsubscribe = subscribe(model, bar, show);
  return () => [stopLooking(), unsubscribe(), drawing?.remove()];
}

export default { render };
