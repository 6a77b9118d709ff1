// The card of a fence or a track, from cards.py. It is docked beside the map, or under a narrow one.
import { html, setChildren, setText, svg } from "../../shared/static/dom.js";
import { button, setChoices } from "../../shared/static/inputs.js";

const CHART = { width: 260, height: 84, left: 44, top: 7, bottom: 18 };
const figure = new Intl.NumberFormat("en", { maximumSignificantDigits: 5 });
const clock = (seconds) => new Date(seconds * 1000).toJSON()?.slice(11, 19) ?? "";

function plot({ points, labels }) {
  const { width, height, left, top, bottom } = CHART;
  const text = (x, y, anchor, words) => svg("text", { x, y, "text-anchor": anchor }, words);
  if (!points.length) return [text(width / 2, height / 2, "middle", "No value since the map opened.")];
  const values = points.map(([, value]) => value);
  const [low, high, first, last] = [Math.min(...values), Math.max(...values), points[0][0], points.at(-1)[0]];
  const x = (time) => left + (last > first ? (time - first) / (last - first) : 1) * (width - left - 4);
  const y = (value) => top + (high > low ? (high - value) / (high - low) : 0.5) * (height - top - bottom);
  const name = (value) => (labels[value] ?? figure.format(value)).slice(0, 8);
  const line = points.map(([time, value], i) => (!i ? `M${x(time)},${y(value)}` : labels.length ? `H${x(time)}V${y(value)}` : `L${x(time)},${y(value)}`));
  return [
    ...[...new Set([low, high])].flatMap((value) => [svg("line", { x1: left, x2: width, y1: y(value), y2: y(value) }), text(left - 4, y(value) + 3, "end", name(value))]),
    svg("path", { d: line.join("") }),
    svg("circle", { cx: x(last), cy: y(values.at(-1)), r: 2.5 }),
    text(left, height - 3, "start", last > first ? clock(first) : ""),
    text(width, height - 3, "end", `${clock(last)} UTC`),
  ];
}

function section({ title, rows, note }) {
  const row = ([name, since, pick]) =>
    html("li", {}, pick ? html("button", { type: "button", "data-pick": JSON.stringify(pick) }, name) : html("span", {}, name), html("span", { class: "gsz-quiet" }, since));
  return html("section", { "aria-label": title }, html("div", { class: "gsz-heading" }, title), html("ul", {}, ...rows.map(row)), html("div", { class: "gsz-quiet" }, note));
}

// `tell` has close(), track(pick) and chart(field). Returns {node, show(card, details)}.
export function card(tell) {
  const [title, problem, sections, fields] = [html("b", { class: "gsz-grow" }), html("div", { class: "gsz-problem" }), html("div"), html("div", { class: "gsz-fields" })];
  const charted = html("select", { "aria-label": "Field to chart" });
  const drawing = svg("svg", { viewBox: `0 0 ${CHART.width} ${CHART.height}`, role: "img" });
  const chart = html("section", { class: "gsz-field-chart" }, charted, drawing);
  const node = html("aside", { class: "gsz gsz-details", "aria-label": "Details", "data-lm-suppress-shortcuts": "true", hidden: "" },
    html("header", {}, title, button("×", tell.close, { "aria-label": "Close the card" })), html("div", {}, problem, sections, chart, fields));
  charted.onchange = () => tell.chart(charted.value);
  sections.onclick = ({ target }) => target.dataset.pick && tell.track(JSON.parse(target.dataset.pick));
  node.onkeydown = ({ key }) => key === "Escape" && tell.close();

  function show(now, details) {
    setText(title, details?.title ?? now?.title ?? "…");
    setText(problem, now?.problem ?? "");
    setChildren(sections, (now?.sections ?? []).map(section));
    setChildren(fields, (details?.fields ?? now?.fields ?? []).flatMap(([name, value]) => [html("span", { class: "gsz-quiet" }, name), html("span", {}, value)]));
    chart.hidden = !now?.chart;
    if (chart.hidden) return;
    if (document.activeElement !== charted) setChoices(charted, now.chart.fields.map((name) => [name, name]), now.chart.field);
    drawing.setAttribute("aria-label", `${now.chart.field} over time`);
    setChildren(drawing, plot(now.chart));
  }
  return { node, show };
}
