import { html, setChildren, setText, svg } from "../../shared/static/dom.js";
import { duration, short, whole } from "./figures.js";
import { subscribe } from "../../shared/static/snapshots.js";

const HEIGHT = 112;
const MARGIN = { left: 36, right: 14, top: 8, bottom: 18 };

// The least round number that is at least `value`, and whose half is round too.
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 2, 3, 4, 6, 8, 10].find((multiple) => multiple * unit >= value);
}

function chart({ rates, seconds }, width) {
  const top = roundUp(Math.max(2, ...rates.map(([, rate]) => rate)));
  const end = Math.max(seconds, rates.at(-1)?.[0] ?? 0);
  const x = (time) => width - MARGIN.right - ((end - time) / seconds) * (width - MARGIN.left - MARGIN.right);
  const y = (rate) => HEIGHT - MARGIN.bottom - (rate / top) * (HEIGHT - MARGIN.top - MARGIN.bottom);
  const parts = [0, top / 2, top].flatMap((rate) => [
    svg("line", { x1: MARGIN.left, x2: x(end), y1: y(rate), y2: y(rate), class: rate ? "gsz-grid" : "gsz-axis" }),
    svg("text", { x: MARGIN.left - 6, y: y(rate) + 3, "text-anchor": "end" }, short.format(rate)),
  ]);
  const step = seconds / 4;
  for (let time = Math.ceil((end - seconds) / step) * step; time <= end; time += step) {
    const label = `${Math.floor(time / 60)}:${String(time % 60).padStart(2, "0")}`;
    parts.push(
      svg("line", { x1: x(time), x2: x(time), y1: y(0), y2: y(0) + 3, class: "gsz-axis" }),
      svg("text", { x: x(time), y: HEIGHT - 3, "text-anchor": "middle" }, label));
  }
  if (rates.length) {
    const points = rates.map(([time, rate]) => `${x(time)},${y(rate)}`).join(" ");
    const [[first], [last, rate]] = [rates[0], rates.at(-1)];
    parts.push(
      svg("polygon", { class: "gsz-area", points: `${x(first)},${y(0)} ${points} ${x(last)},${y(0)}` }),
      svg("polyline", { class: "gsz-line", points }),
      svg("circle", { class: "gsz-now", cx: x(last), cy: y(rate), r: 2.5 }));
  }
  return parts;
}

function row([name, type, ...counts]) {
  const cell = (count, column) =>
    html("td", { class: !count ? "gsz-quiet" : column > 1 ? "gsz-trouble" : "" }, whole.format(count));
  const element = html("th", { scope: "row", title: `${name} (${type})` }, name, " ", html("span", { class: "gsz-quiet" }, type));
  return html("tr", {}, element, ...counts.map(cell));
}

function render({ model, el }) {
  const [rate, total] = ["gsz-rate", "gsz-total"].map((name) => html("b", { class: name }, "0"));
  const unit = html("span", { class: "gsz-quiet" });
  const plot = svg("svg", { height: HEIGHT, role: "img", "aria-label": "Events a second, over minutes and seconds" });
  const latency = html("div", { class: "gsz-latency", title: "From an event's receipt to the last element that it reaches" });
  const lag = html("div", { class: "gsz-lag", title: "The events that wait on the slowest path, and the age of the oldest" });
  const rows = html("tbody");
  const titles = ["Element", "In", "Out", "Late", "Rejected"].map((title) => html("th", { scope: "col" }, title));
  el.classList.add("gsz", "gsz-throughput");
  el.append(
    html("div", { class: "gsz-figures" },
      html("div", {}, rate, unit), html("div", {}, total, html("span", { class: "gsz-quiet" }, "events so far"))),
    plot,
    latency,
    lag,
    html("div", { class: "gsz-counts" }, html("table", {}, html("thead", {}, html("tr", {}, ...titles)), rows)),
  );

  let shown = null;
  const drawChart = () => shown && plot.clientWidth && plot.replaceChildren(...chart(shown, plot.clientWidth));
  const resizing = new ResizeObserver(drawChart);
  resizing.observe(el);
  const unsubscribe = subscribe(model, el, (content) => {
    const now = (shown = content.silent ? { ...content, rate: null, lag: null, latency: null } : content);
    setText(rate, now.rate === null ? "–" : now.rate && now.rate < 10 ? now.rate.toFixed(1) : whole.format(now.rate));
    setText(unit, now.mean ? "a second, on average" : "events a second");
    setText(total, whole.format(now.total));
    setChildren(latency, [
      html("span", { class: "gsz-heading" }, "Latency"),
      ...["median", "95%", "99%"].map((name, i) =>
        html("span", {}, html("span", { class: "gsz-quiet" }, `${name} `), now.latency ? duration(now.latency[i] / 1000) : "–")),
    ]);
    const [events, age] = now.lag ?? [];
    const behind = `${whole.format(events ?? 0)} ${events === 1 ? "event" : "events"}${events && age ? `, ${duration(age)}` : ""}`;
    setChildren(lag, [html("span", { class: "gsz-heading" }, "Lag"), html("span", {}, now.lag ? behind : "–")]);
    setChildren(rows, now.elements.map(row));
    drawChart();
  });
  return () => {
    resizing.disconnect();
    unsubscribe();
  };
}

export default { render };
