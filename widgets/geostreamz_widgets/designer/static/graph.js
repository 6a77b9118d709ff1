// The Designer's flow graph: boxes to select and move, and ports to join by a drag or two clicks.
import { html, setChildren, setText, svg } from "../../shared/static/dom.js";
import { curve, layOut } from "../../shared/static/graph_layout.js";
import { button } from "../../shared/static/inputs.js";
import { linkButtons, linkText } from "./link_buttons.js";
import { viewport } from "./viewport.js";

const PORT_PITCH = 18;
const DRAG_PIXELS = 4;
const [NARROWEST, WIDEST, NAME_LINE, NUDGE] = [136, 210, 16, 16];
const ARROWS = { ArrowLeft: [-1, 0], ArrowUp: [0, -1], ArrowRight: [1, 0], ArrowDown: [0, 1] };
const STATES = { unfinished: "To be filled in", unconverted: "Not converted", problem: "Has a problem", waiting: "Waits for its source" };
const isNamed = (port) => ![null, "in", "rejects"].includes(port);
const offset = (ports, port) => (Math.max(0, ports.indexOf(port)) - Math.max(0, ports.length - 2) / 2) * PORT_PITCH;

const ruler = document.createElement("canvas").getContext("2d");
const widest = (texts, font) => ((ruler.font = font), Math.max(0, ...texts.map((text) => ruler.measureText(text).width)));

function tally(card, counts) {
  const [rows, rejected, late, withheld] = Object.hasOwn(counts, card.name) ? counts[card.name] : [];
  const others = [[withheld, "withheld"], [rejected, "rejected"], [late, "late"]].filter(([count]) => count);
  const passed = rows === undefined || (withheld && !rows) ? [] : [[rows, rows === 1 ? "row" : "rows"]];
  return [...passed, ...others].map(([count, what]) => `${count.toLocaleString("en")} ${what}`).join(" · ");
}

// `onInsert` hears of the link that is to get a step. Returns {node, tools, show(snapshot), cancel}.
export function flowGraph(send, onOpen, onInsert) {
  const wires = svg("g");
  const loose = svg("path", { class: "gsz-wire gsz-loose" });
  const drawing = svg("svg", { "aria-hidden": true }, wires, loose);
  const [boxes, cuts] = [html("div"), html("div")];
  const sheet = html("div", { class: "gsz-graph-sheet" }, drawing, cuts, boxes);
  const empty = html("div", { class: "gsz-empty" });
  const hint = html("div", { class: "gsz-graph-hint", role: "status" });
  const view = viewport(sheet);
  const tidy = button("Tidy", () => send({ do: "move", places: [] }), { title: "Lay all the boxes out again" });
  const node = html("div", { class: "gsz-design-graph", role: "group", "aria-label": "Flow graph" }, view.node, empty, hint);
  const made = new Map();
  let [drawn, revealed, armed, pressed, shown, layout, fitted] = ["", null, null, null, null, null, null];

  // Once one box is moved, all stay where they are.
  function moveTo(key, x, y) {
    const placeOf = (card) => (card.key === key ? [x, y] : ["x", "y"].map((axis) => layout.boxes.get(card.name)[axis]));
    draw({ ...shown, nodes: shown.nodes.map((card) => ({ ...card, place: placeOf(card).map((at) => Math.max(8, Math.round(at))) })) }, true);
  }
  const boxOf = (key) => layout.boxes.get(shown.nodes.find((card) => card.key === key).name);
  const sendPlaces = () => send({ do: "move", places: shown.nodes.map(({ key, place }) => [key, ...place]) });

  function arm(outlet) {
    armed?.setAttribute("aria-pressed", false);
    armed = outlet;
    armed?.setAttribute("aria-pressed", true);
    node.classList.toggle("gsz-joining", Boolean(armed));
    setText(hint, armed ? `Choose the element that is to read ${armed.dataset.link}. Esc cancels.` : "");
    loose.removeAttribute("d");
  }

  function join(target) {
    const box = target?.closest(".gsz-box");
    const inlet = target?.closest(".gsz-inlet") ?? box?.querySelector(".gsz-inlet[data-needed=true]") ?? box?.querySelector(".gsz-inlet");
    if (inlet && node.contains(box)) send({ do: "connect", key: Number(box.dataset.key), port: inlet.dataset.port, link: armed.dataset.link });
    arm(null);
  }

  node.onpointerdown = (event) => {
    const [outlet, face] = [".gsz-outlet", ".gsz-face"].map((part) => event.target.closest(part));
    const key = face && !armed ? Number(face.parentNode.dataset.key) : null;
    pressed = (outlet || key) && !event.button ? { outlet, key, from: key && boxOf(key), x: event.clientX, y: event.clientY, dragged: false } : null;
    if (pressed) (outlet ?? face).setPointerCapture(event.pointerId);
  };
  node.onpointermove = (event) => {
    const [across, down, scale] = [event.clientX - pressed?.x, event.clientY - pressed?.y, view.scale()];
    if (pressed && event.buttons && !pressed.dragged && Math.hypot(across, down) > DRAG_PIXELS) {
      pressed.dragged = true;
      arm(pressed.outlet);
    }
    if (pressed?.dragged && pressed.key && event.buttons) moveTo(pressed.key, pressed.from.x + across / scale, pressed.from.y + down / scale);
    if (!armed) return;
    const [origin, port] = [sheet.getBoundingClientRect(), armed.getBoundingClientRect()];
    const onSheet = (x, y) => [(x - origin.x) / scale, (y - origin.y) / scale];
    const from = onSheet(port.x + port.width / 2, port.y + port.height / 2);
    loose.setAttribute("d", `M${from}${curve(from, onSheet(event.clientX, event.clientY))}`);
  };
  node.onpointerup = (event) => {
    if (pressed?.dragged && pressed.key) sendPlaces();
    else if (pressed?.dragged && armed) join(document.elementFromPoint(event.clientX, event.clientY));
  };
  cuts.onpointerover = cuts.onpointerout = ({ target, type }) =>
    wires.children[target.closest(".gsz-link-buttons")?.dataset.number]?.classList.toggle("gsz-pointed", type === "pointerover");
  node.onclick = ({ target, detail }) => {
    const dragged = detail && pressed?.dragged;
    pressed = null;
    if (dragged) return;
    const [outlet, box] = [target.closest(".gsz-outlet"), target.closest(".gsz-box")];
    if (outlet) arm(outlet === armed ? null : outlet);
    else if (armed) join(target);
    else if (target.dataset.cut) send({ do: "disconnect", ...JSON.parse(target.dataset.cut) });
    else if (target.dataset.insert) onInsert(JSON.parse(target.dataset.insert));
    else if (box && !detail && box.querySelector(".gsz-face").getAttribute("aria-pressed") === "true") onOpen();
    else if (box) send({ do: "select", key: Number(box.dataset.key) });
  };
  node.onkeydown = (event) => {
    const [box, arrow] = [event.target.closest(".gsz-box"), ARROWS[event.key]];
    const copies = event.key === "d" && (event.ctrlKey || event.metaKey);
    if (!box || !(arrow || copies || ["Delete", "Backspace"].includes(event.key))) return;
    event.preventDefault();
    event.stopPropagation();
    const key = Number(box.dataset.key);
    if (arrow && event.shiftKey) moveTo(key, boxOf(key).x + NUDGE * arrow[0], boxOf(key).y + NUDGE * arrow[1]), sendPlaces();
    else if (arrow) box[arrow[0] + arrow[1] > 0 ? "nextElementSibling" : "previousElementSibling"]?.querySelector(".gsz-face").focus();
    else send({ do: copies ? "copy" : "delete", key });
  };

  function makeBox(key) {
    const [name, type, count] = ["gsz-box-name", "gsz-box-type", "gsz-box-count"].map((className) => html("span", { class: className }));
    const face = html("button", { type: "button", class: "gsz-face" }, name, type, count);
    const ports = html("div");
    return { box: html("div", { class: "gsz-box", "data-key": key }, face, ports), face, ports, name, type, count };
  }

  function drawBox(card, { x, y, width, height }, links) {
    const { box, face, ports, name, type } = made.get(card.key);
    box.style.cssText = `left:${x}px;top:${y}px;width:${width}px;height:${height}px`;
    Object.assign(box.dataset, { kind: card.kind, state: card.state, unread: card.unread });
    setText(name, card.name);
    setText(type, card.kind === "step" ? card.type : `${card.type} ${card.kind}`);
    face.title = [card.name, card.problem, card.unread && "no output reads it"].filter(Boolean).join(": ");
    face.setAttribute("aria-label", `${card.name}, ${card.type} ${card.kind}${card.problem && `, ${card.problem}`}`);
    if (card.unread) face.setAttribute("aria-description", "No output reads it");
    else face.removeAttribute("aria-description");
    const port = (all, one, label, attributes) =>
      html("button", { type: "button", style: `top:${height / 2 + offset(all, one)}px`, title: label, "aria-label": label, ...attributes });
    const free = (one) => !links.some((link) => link.target === card.name && link.inlet === one);
    const state = (one) => ({ [card.optional.includes(one) ? "data-spare" : "data-needed"]: free(one) });
    const named = (all, side) =>
      all.filter(isNamed).map((one) => html("span", { class: "gsz-port-name", style: `top:${height / 2 + offset(all, one)}px;${side}:100%` }, one));
    setChildren(ports, [
      ...named(card.inlets, "right"),
      ...named(card.outlets, "left"),
      ...card.inlets.map((one) =>
        port(card.inlets, one, `Connect to ${linkText(card.name, card.inlets.length > 1 && one)}`, { class: "gsz-inlet", "data-port": one, tabindex: -1, ...state(one) })),
      ...card.outlets.map((one) =>
        port(card.outlets, one, `Connect from ${linkText(card.name, one)}`, { class: "gsz-outlet", "data-port": one ?? "", "data-link": linkText(card.name, one), "aria-pressed": false })),
    ]);
  }

  function draw(graph, isDragged = false) {
    const { nodes, links } = (shown = graph);
    arm(null);
    const byName = new Map(nodes.map((card) => [card.name, card]));
    const most = Math.max(2, ...nodes.flatMap((card) => [card.inlets.length, card.outlets.length]));
    const routed = links.map((link) => ({
      ...link, leave: offset(byName.get(link.source).outlets, link.outlet), arrive: offset(byName.get(link.target).inlets, link.inlet),
    }));
    const { fontFamily } = getComputedStyle(node);
    const labels = ["inlets", "outlets"].map((side) => widest(nodes.flatMap((card) => card[side].filter(isNamed)), `10px ${fontFamily || "sans-serif"}`));
    const name = widest(nodes.map((card) => card.name), `600 12px ${fontFamily || "sans-serif"}`) * 1.08;
    const width = Math.round(Math.min(Math.max(name + 28, NARROWEST), WIDEST));
    const lines = name + 28 > WIDEST ? Math.ceil(name / (width - 28)) : 1;
    const height = Math.max(24 + most * PORT_PITCH, 44 + lines * NAME_LINE);
    layout = layOut(nodes, routed, { width, height, across: Math.round(60 + 2 * Math.max(...labels)), margin: 18 });
    view.resize(layout.width, layout.height, isDragged);
    for (const [key, { box }] of made) if (!nodes.some((card) => card.key === key)) box.remove(), made.delete(key);
    nodes.forEach((card, i) => {
      if (!made.has(card.key)) made.set(card.key, makeBox(card.key));
      const { box } = made.get(card.key);
      if (boxes.children[i] !== box) boxes.insertBefore(box, boxes.children[i] ?? null);
      drawBox(card, layout.boxes.get(card.name), links);
    });
    setChildren(wires, routed.map((link) => svg("path", { class: "gsz-wire", "data-port": link.outlet ?? "", d: layout.path(link) })));
    setChildren(cuts, linkButtons(routed, layout, (target) => byName.get(target).key));
  }

  function show({ graph, form, counts, undo, openings }) {
    if (drawn !== (drawn = JSON.stringify(graph))) draw(graph);
    [sheet.hidden, empty.hidden] = [!graph.nodes.length, graph.nodes.length > 0];
    setText(empty, `Begin with + Input, then add steps and an output. Or choose Open….${undo ? " Undo brings back what was here." : ""}`);
    tidy.disabled = !graph.nodes.some((card) => card.place);
    if (fitted !== openings && (!graph.nodes.length || view.fitReadably())) fitted = openings;
    for (const card of graph.nodes) {
      const { face, count } = made.get(card.key);
      face.setAttribute("aria-pressed", card.key === form?.key);
      setText(count, (count.title = STATES[card.state] ?? tally(card, counts)));
    }
    if (revealed !== (revealed = form?.key) && form && !pressed) view.reveal(boxOf(form.key));
  }

  return { node, tools: [...view.tools, tidy], show, cancel: () => arm(null) };
}
