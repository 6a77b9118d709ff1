import { html, setChildren, setText } from "../../shared/static/dom.js";
import { ownKeys } from "../../shared/static/parts.js";
import { reveal } from "./reveal.js";
import { subscribe } from "../../shared/static/snapshots.js";
import { statusPill, withheldBar } from "../../shared/static/status.js";

const SPEEDS = [1, 10, 60, 600, 3600];

function render({ model, el }) {
  const button = (label) => {
    const node = html("button", { type: "button", class: "gsz-button", disabled: "" }, label);
    node.onclick = () => model.send({ command: node.textContent.toLowerCase() });
    return node;
  };
  const [start, pause, stop] = ["Start", "Pause", "Stop"].map(button);
  const name = html("span", { class: "gsz-name" });
  const status = statusPill();
  const workers = html("span", { class: "gsz-workers", hidden: "" });
  const clock = html("span", { class: "gsz-clock", title: "The service's clock" });
  const speed = html("select", { class: "gsz-speed", "aria-label": "Replay speed", hidden: "" });
  speed.onchange = () => model.send({ speed: Number(speed.value) || null });
  let shownSpeed;
  const progress = html("progress", { max: 1, "aria-label": "Progress of the replay", hidden: "" });
  const place = html("span", { class: "gsz-quiet" });
  const withheld = withheldBar(() => model.send({ command: "send" }));
  const errors = html("div", { role: "alert" });
  start.classList.add("gsz-primary");
  ownKeys(el).classList.add("gsz");
  el.append(
    html("div", { class: "gsz-head" },
      name, status.node, workers,
      html("span", { class: "gsz-replay" }, clock, progress, speed),
      html("span", { class: "gsz-buttons" }, place, start, pause, stop)),
    withheld.node,
    errors,
  );

  return subscribe(model, el, (now) => {
    if (!name.textContent) reveal(el, ".gsz-dashboard");
    const active = ["running", "paused", "failing"].includes(now.status);
    setText(name, now.name);
    status.show(now);
    withheld.show(now);
    setText(place, now.place ?? "");
    start.hidden = pause.hidden = stop.hidden = Boolean(now.place);
    workers.hidden = now.workers === null;
    setText(workers, now.workers === 1 ? "1 worker" : `${now.workers || "No"} workers`);
    setText(clock, now.clock);
    if (now.speed !== shownSpeed) {
      shownSpeed = now.speed;
      const speeds = [...new Set([...SPEEDS, now.speed ?? 1])].sort((a, b) => a - b);
      speed.replaceChildren(
        ...speeds.map((times) => html("option", { value: times }, `${times.toLocaleString("en")}× real time`)),
        html("option", { value: 0 }, "Full speed"));
      speed.value = now.speed ?? 0;
    }
    [speed.hidden, speed.disabled] = [!now.replays, !active];
    progress.hidden = now.progress === null;
    progress.value = now.progress ?? 0;
    setText(pause, now.status === "paused" ? "Resume" : "Pause");
    const started = active || now.status === "scheduled";
    start.disabled = started && now.status !== "failing"; // a start mends a step that has failed
    [pause.disabled, stop.disabled] = [!active, !started];
    if (now.silent) start.disabled = pause.disabled = stop.disabled = speed.disabled = true;
    setChildren(errors, now.errors.map((text) => html("div", { class: "gsz-error" }, text)));
  });
}

export default { render };
