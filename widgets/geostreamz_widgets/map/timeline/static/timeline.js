// The browser's end of timeline/panel.py.
import { html, setChildren, setText, svg } from "../../../shared/static/dom.js";
import { findLeaflet } from "../../static/leaflet_of.js";
import { button, setChoices } from "../../../shared/static/inputs.js";
import { ownKeys } from "../../../shared/static/parts.js";
import { subscribe } from "../../../shared/static/snapshots.js";

const SPEEDS = [1, 10, 60, 600, 3600];
const written = (milliseconds) => new Date(milliseconds).toJSON().slice(0, 19).replace("T", " ");

function render({ model, el }) {
  const play = button("Play", () => model.send({ play: play.textContent === "Play" }), { class: "gsz-play" });
  const live = button("Live", () => model.send({ go: null }), { title: "Return to the present" });
  const speed = html("select", { "aria-label": "Speed of play" });
  speed.onchange = () => model.send({ speed: Number(speed.value) });
  const time = html("input", { type: "text", spellcheck: false, "aria-label": "Time on show", placeholder: "Go to a time" });
  time.onchange = () => time.value.trim() && model.send({ go: time.value });
  time.onkeydown = ({ key }) => key === "Enter" && time.blur();
  const [note, first, last] = ["gsz-grow", "", ""].map((kind) => html("span", { class: `gsz-quiet ${kind}` }));
  const bars = svg("path");
  const activity = svg("svg", { preserveAspectRatio: "none", role: "img", "aria-label": "Events over time" }, bars);
  const alerts = html("div", { class: "gsz-alert-marks" });
  alerts.onclick = ({ target }) => target.dataset.time && model.send({ go: Number(target.dataset.time), track: target.dataset.track });
  const slider = html("input", { type: "range", step: "any", "aria-label": "Time" });
  let isHeld = false;
  slider.onpointerdown = () => (isHeld = true);
  slider.onpointerup = slider.onpointercancel = () => (isHeld = false);
  slider.oninput = () => model.send({ go: Math.min(Math.ceil(slider.valueAsNumber / 1000) * 1000, Number(slider.max)) });
  const root = ownKeys(html("div", { class: "gsz gsz-timeline", hidden: "" },
    html("div", { class: "gsz-timeline-bar" }, play, speed, time, html("span", { class: "gsz-quiet" }, "UTC"), note, live),
    alerts, html("div", { class: "gsz-timeline-track" }, activity, slider), html("div", { class: "gsz-timeline-ends" }, first, last)));
  const giveUp = findLeaflet(model, (container) => container.contains(el), (map) => {
    el.closest(".leaflet-control").style.display = "none";
    map.getContainer().parentElement.append(root);
    map.on("unload", end);
  });
  function end() {
    giveUp();
    stop();
    root.remove();
  }

  const stop = subscribe(model, root, (now) => {
    root.hidden = !now.shown;
    const [from, to] = now.range ?? [0, 0];
    const isPast = now.time !== null;
    root.dataset.past = isPast;
    setText(play, now.playing ? "Pause" : "Play");
    setText(note, (note.title = now.note));
    [play.disabled, slider.disabled, time.disabled] = Array(3).fill(now.silent || !now.range);
    [live.disabled, live.hidden] = [now.silent || !isPast, !now.hasLive];
    const speeds = [...new Set([...SPEEDS, now.speed])].sort((a, b) => a - b);
    setChoices(speed, speeds.map((times) => [times, `${times.toLocaleString("en")}×`]), String(now.speed));
    if (document.activeElement !== time) time.value = isPast ? written(now.time) : "";
    [slider.min, slider.max] = [from, to];
    if (!isHeld) slider.value = now.time ?? to;
    slider.setAttribute("aria-valuetext", isPast ? written(now.time) : "live");
    setText(first, now.range ? written(from) : "");
    setText(last, now.range ? written(to) : "");
    const most = Math.max(1, ...now.counts);
    activity.setAttribute("viewBox", `0 0 ${now.counts.length || 1} 1`);
    bars.setAttribute("d", `M0,1${now.counts.map((count, i) => `V${count ? 0.95 * (1 - count / most) : 1}H${i + 1}`).join("")}V1Z`);
    setChildren(alerts, now.alerts.map(([at, track, kind, text]) => {
      const [title, style] = [`${text}, ${written(at)}`, `left: ${(100 * (at - from)) / (to - from || 1)}%`];
      return html("button", { type: "button", tabindex: -1, title, "aria-label": title, style, "data-time": at, "data-track": track, "data-kind": kind });
    }));
  });
  return end;
}

export default { render };
