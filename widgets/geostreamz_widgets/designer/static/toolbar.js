// The Designer's toolbar, and the palettes and the boxes that open under it.
import { openBox, saveBox } from "./file_boxes.js";
import { palette } from "./palette.js";
import { trialBox } from "./trial_box.js";
import { html, setChildren, setText } from "../../shared/static/dom.js";
import { button, sentence } from "../../shared/static/inputs.js";
import { draftOffer } from "../../shared/static/parts.js";
import { statusPill, withheldBar } from "../../shared/static/status.js";

// Returns {node, show(snapshot), cancel, chooseType}. `onAdd` hears that an element has been asked for.
export function toolbar(channel, onAdd) {
  const { send } = channel;
  const drawers = new Map();
  let [purpose, resets] = [null, []];
  function open(opener) {
    purpose = null;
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
      const message = purpose ?? { do: "add", kind };
      open(null);
      send({ ...message, type });
      onAdd();
    });
    return { kind, menu, node: opener(label, menu.node, { "aria-label": `Add ${kind}` }) };
  });
  const [saving, opening] = [saveBox(channel), openBox(channel, () => open(null))];
  const forgetting = html("div", { class: "gsz-bar gsz-drawer", hidden: "" },
    html("span", { class: "gsz-grow" }, "The service forgets its visits, its incidents, its place in each input, and rows that wait. What its outputs have written stays."),
    button("Forget it all", () => (open(null), send({ command: "reset" }))));
  const undo = button("Undo", () => send({ do: "undo" }), { title: "Ctrl+Z" });
  const redo = button("Redo", () => send({ do: "redo" }), { title: "Ctrl+Shift+Z" });
  const start = button("Start", () => send({ command: "start", seen: resets }), { class: "gsz-primary" });
  const pause = button("Pause", () => send({ command: pause.textContent.toLowerCase() }));
  const stop = button("Stop", () => send({ command: "stop" }));
  const [name, path] = [html("span", { class: "gsz-title" }), html("span", { class: "gsz-quiet gsz-own-path" })];
  const status = statusPill();
  const [changed, unsaved] = ["changed", "unsaved"].map((what) => html("span", { class: `gsz-flag gsz-${what}`, role: "status" }));
  const offer = draftOffer("changes", (answer) => send({ do: answer }));
  const withheld = withheldBar(() => send({ command: "send", seen: resets }));
  const errors = html("div", { role: "alert" });
  const group = (...nodes) => html("span", { class: "gsz-row" }, ...nodes);
  const gap = () => html("span", { class: "gsz-grow" });
  const [files, afresh] = [[opener("Open…", opening.node), opener("Save…", saving.node)], opener("Begin afresh…", forgetting)];
  const trial = trialBox(send);
  const trying = opener("Try on the past…", trial.node, { hidden: "" });
  const node = html("div", {},
    html("div", { class: "gsz-bar gsz-run-bar" }, name, status.node, changed, unsaved, path, group(trying, start, pause, stop)),
    html("div", { class: "gsz-bar" }, group(...adders.map((adder) => adder.node)), gap(), group(undo, redo, afresh, ...files)),
    ...drawers.values(), offer.node, withheld.node, errors);

  function show(now) {
    const active = ["running", "paused", "failing"].includes(now.status);
    resets = now.resets;
    setText(name, now.name);
    setText(path, (path.title = now.path));
    status.show(now);
    setText(changed, now.changed ? "Changes to apply" : "");
    setText(unsaved, now.unsaved ? "Not saved" : "");
    setText(start, active ? "Apply" : "Start");
    setText(pause, now.status === "paused" ? "Resume" : "Pause");
    start.disabled = now.silent || (active ? !now.changed && !now.unapplied && now.status !== "failing" : !now.graph.nodes.length);
    [pause.disabled, stop.disabled] = [now.silent || !active, now.silent || (!active && now.status !== "scheduled")];
    [undo.disabled, redo.disabled] = [now.silent || !now.undo, now.silent || !now.redo];
    for (const toggler of drawers.keys()) toggler.disabled = now.silent;
    for (const { kind, menu } of adders) menu.show(now.palette[kind]);
    for (const part of [saving, opening, withheld]) part.show(now);
    trying.hidden = !now.trial;
    trial.show(now.trial);
    offer.show(now.offer);
    const texts = [sentence(now.refused[""] ?? ""), ...now.errors].filter(Boolean);
    setChildren(errors, texts.map((text) => html("div", { class: "gsz-error" }, text)));
  }

  // Open the palette of a kind, whose choice is then sent with `message`.
  function chooseType(kind, message) {
    open(null);
    open(adders.find((adder) => adder.kind === kind).node);
    purpose = message;
  }
  return { node, show, chooseType, cancel: () => open(null) };
}
