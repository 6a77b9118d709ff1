// A service as a graph, with the rate on each link and the cost of each element.
import { html, setChildren, svg } from "../../shared/static/dom.js";
import { duration, short } from "./figures.js";
import { layOut } from "../../shared/static/graph_layout.js";

const BOX = { width: 128, height: 58, across: 62, down: 22, margin: 16 };

function box(node, { x, y, width, height }) {
  const idle = node.kind === "streamz" ? "streamz's own" : node.health ? "idle" : "not running";
  const cost = node.cost === null ? idle : `${duration(node.cost)} an event`;
  const share = node.kind === "streamz" ? "It is not measured." : `${Math.round(node.share * 100)}% of the service's time.`;
  const about = `${node.name}, ${node.type}: ${node.error ?? cost}. ${share}`;
  return html("button", {
    type: "button", class: "gsz-element", title: about, "aria-label": about, "data-name": node.name, "data-kind": node.kind,
    "data-health": node.health ?? "", "data-bottleneck": node.bottleneck,
    style: `left:${x}px;top:${y}px;width:${width}px;height:${height}px;--share:${Math.round(node.share * 100)}%`,
  }, html("b", {}, node.name), html("span", { class: "gsz-quiet" }, node.type), html("span", {}, ["stalled", "blocked"].includes(node.health) ? node.health : node.error ? "failing" : cost));
}

function label({ rate, rows, port }) {
  const figure = rate !== null ? `${short.format(rate < 10 ? rate.toFixed(1) : Math.round(rate))}/s` : rows !== null ? short.format(rows) : "";
  return port ? `${port} ${figure}` : figure;
}

// Returns {node, show}. `onChoose` hears the name of an element that is clicked.
export function flowChart(onChoose) {
  const [lines, boxes] = [svg("svg", { "aria-hidden": true }), html("div")];
  const sheet = html("div", { class: "gsz-chart-sheet" }, lines, boxes);
  const empty = html("div", { class: "gsz-empty" }, "The service has no elements yet.");
  boxes.onclick = (event) => {
    const name = event.target.closest(".gsz-element")?.dataset.name;
    if (name) onChoose(name);
  };

  function show({ nodes, links }) {
    const layout = layOut(nodes, links, BOX);
    [sheet.hidden, empty.hidden] = [!nodes.length, nodes.length > 0];
    Object.assign(sheet.style, { width: `${layout.width}px`, height: `${layout.height}px` });
    setChildren(lines, links.flatMap((link) => {
      const { x, y } = layout.middle(link);
      return [
        svg("path", { d: layout.path(link), "data-busy": link.rate > 0 }),
        svg("text", { x, y: y - 5, class: "gsz-link-rate" }, label(link)),
      ];
    }));
    // Buttons are changed in place, so that one keeps the focus, and a click is not lost to a refresh.
    nodes.forEach((node, i) => {
      const [old, made] = [boxes.children[i], box(node, layout.boxes.get(node.name))];
      if (!old) return boxes.append(made);
      for (const { name, value } of made.attributes) old.setAttribute(name, value);
      setChildren(old, [...made.children]);
    });
    while (boxes.children.length > nodes.length) boxes.lastChild.remove();
  }
  return { node: html("div", { class: "gsz-chart" }, sheet, empty), show };
}
