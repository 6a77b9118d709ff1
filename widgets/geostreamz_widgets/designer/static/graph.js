// The Designer's flow graph: boxes to select, ports to join by a drag or two clicks, and links to cut.
import { html, setChildren, setText, svg } from "../../shared/static/dom.js";
import { curve, layOut } from "../../shared/static/graph_layout.js";

const PORT_PITCH = 18;
const DRAG_PIXELS = 4;
const linkText = (name, port) => (port ? `${name}.${port}` : name);
const isNamed = (port) => ![null, "in", "rejects"].includes(port);
const offset = (ports, port) => (Math.max(0, ports.indexOf(port)) - Math.max(0, ports.length - 2) / 2) * PORT_PITCH;

// Returns {node, show(graph, selected, counts), cancel}.
export function flowGraph(send, onOpen) {
  const wires = svg("g");
  const loose = svg("path", { class: "gsz-wire gsz-loose" });
  const drawing = svg("svg", { "aria-hidden": true }, wires, loose);
  const [boxes, cuts] = [html("div"), html("div")];
  const sheet = html("div", { class: "gsz-graph-sheet" }, drawing, cuts, boxes);
  const empty = html("div", { class: "gsz-empty" });
  const hint = html("div", { class: "gsz-graph-hint", role: "status" });
  const scroller = html("div", { class: "gsz-graph-scroll" }, sheet, empty);
  const node = html("div", { class: "gsz-design-graph", role: "group", "aria-label": "Flow graph" }, scroller, hint);
  const made = new Map();
  let [drawn, revealed, armed, pressed] = ["", null, null, null];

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
    const outlet = event.target.closest(".gsz-outlet");
    pressed = outlet && { outlet, x: event.clientX, y: event.clientY, dragged: false };
    outlet?.setPointerCapture(event.pointerId);
  };
  node.onpointermove = (event) => {
    if (pressed && event.buttons && !pressed.dragged && Math.hypot(event.clientX - pressed.x, event.clientY - pressed.y) > DRAG_PIXELS) {
      pressed.dragged = true;
      arm(pressed.outlet);
    }
    if (!armed) return;
    const [origin, port] = [sheet.getBoundingClientRect(), armed.getBoundingClientRect()];
    const from = [port.x + port.width / 2 - origin.x, port.y + port.height / 2 - origin.y];
    loose.setAttribute("d", `M${from}${curve(from, [event.clientX - origin.x, event.clientY - origin.y])}`);
  };
  node.onpointerup = (event) => pressed?.dragged && armed && join(document.elementFromPoint(event.clientX, event.clientY));
  node.onclick = ({ target, detail }) => {
    const dragged = detail && pressed?.dragged;
    pressed = null;
    if (dragged) return;
    const [outlet, box] = [target.closest(".gsz-outlet"), target.closest(".gsz-box")];
    if (outlet) arm(outlet === armed ? null : outlet);
    else if (armed) join(target);
    else if (target.dataset.cut) send({ do: "disconnect", ...JSON.parse(target.dataset.cut) });
    else if (box && !detail && box.querySelector(".gsz-face").getAttribute("aria-pressed") === "true") onOpen();
    else if (box) send({ do: "select", key: Number(box.dataset.key) });
  };
  node.onkeydown = (event) => {
    const box = event.target.closest(".gsz-box");
    const sibling = { ArrowLeft: "previous", ArrowUp: "previous", ArrowRight: "next", ArrowDown: "next" }[event.key];
    if (!box || !(sibling || ["Delete", "Backspace"].includes(event.key))) return;
    event.preventDefault();
    if (sibling) box[`${sibling}ElementSibling`]?.querySelector(".gsz-face").focus();
    else send({ do: "delete", key: Number(box.dataset.key) });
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
    Object.assign(box.dataset, { kind: card.kind, state: card.state });
    setText(name, card.name);
    setText(type, card.kind === "step" ? card.type : `${card.type} ${card.kind}`);
    face.title = [card.name, card.problem].filter(Boolean).join(": ");
    face.setAttribute("aria-label", `${card.name}, ${card.type} ${card.kind}${card.problem && `, ${card.problem}`}`);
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

  function draw({ nodes, links }) {
    arm(null);
    const byName = new Map(nodes.map((card) => [card.name, card]));
    const most = Math.max(2, ...nodes.flatMap((card) => [card.inlets.length, card.outlets.length]));
    const routed = links.map((link) => ({
      ...link, leave: offset(byName.get(link.source).outlets, link.outlet), arrive: offset(byName.get(link.target).inlets, link.inlet),
    }));
    const across = 44 + 44 * ["inlets", "outlets"].filter((side) => nodes.some((card) => card[side].some(isNamed))).length;
    const layout = layOut(nodes, routed, { width: 132, height: 24 + most * PORT_PITCH, across, margin: 18 });
    sheet.style.cssText = `width:${layout.width}px;height:${layout.height}px`;
    for (const [key, { box }] of made) if (!nodes.some((card) => card.key === key)) box.remove(), made.delete(key);
    nodes.forEach((card, i) => {
      if (!made.has(card.key)) made.set(card.key, makeBox(card.key));
      const { box } = made.get(card.key);
      if (boxes.children[i] !== box) boxes.insertBefore(box, boxes.children[i] ?? null);
      drawBox(card, layout.boxes.get(card.name), links);
    });
    setChildren(wires, routed.map((link) => svg("path", { class: "gsz-wire", "data-port": link.outlet ?? "", d: layout.path(link) })));
    setChildren(cuts, routed.map((link) => {
      const [{ x, y }, from] = [layout.middle(link), linkText(link.source, link.outlet)];
      const label = `Disconnect ${from} from ${link.target}`;
      const cut = JSON.stringify({ key: byName.get(link.target).key, port: link.inlet, link: from });
      return html("button", { type: "button", class: "gsz-cut", tabindex: -1, style: `left:${x}px;top:${y}px`, title: label, "aria-label": label, "data-cut": cut }, "×");
    }));
  }

  function show({ graph, form, counts, undo }) {
    if (drawn !== (drawn = JSON.stringify(graph))) draw(graph);
    [sheet.hidden, empty.hidden] = [!graph.nodes.length, graph.nodes.length > 0];
    setText(empty, `Begin with + Input, then add steps and an output.${undo ? " Undo brings back what was here." : ""}`);
    for (const card of graph.nodes) {
      const { face, count } = made.get(card.key);
      const [rows, rejected] = Object.hasOwn(counts, card.name) ? counts[card.name] : [];
      const tally = rows === undefined ? "" : `${rows.toLocaleString("en")} ${rejected ? `· ${rejected.toLocaleString("en")} rejected` : rows === 1 ? "row" : "rows"}`;
      face.setAttribute("aria-pressed", card.key === form?.key);
      setText(count, { unfinished: "To be filled in", problem: "Has a problem" }[card.state] ?? tally);
    }
    if (revealed !== (revealed = form?.key) && form) {
      const { offsetLeft, offsetTop, offsetWidth, offsetHeight } = made.get(form.key).box;
      const within = (now, start, size, room) => Math.min(Math.max(now, start + size + 18 - room), start - 18);
      scroller.scrollTo(within(scroller.scrollLeft, offsetLeft, offsetWidth, scroller.clientWidth), within(scroller.scrollTop, offsetTop, offsetHeight, scroller.clientHeight));
    }
  }

  return { node, show, cancel: () => arm(null) };
}
