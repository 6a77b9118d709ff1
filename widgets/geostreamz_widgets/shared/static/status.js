// A service's status, as a coloured pill. Its styles are in parts.css.
import { html, setText } from "./dom.js";

const WORDS = {
  new: "Not started", running: "Running", paused: "Paused", finished: "Finished", stopped: "Stopped", failed: "Failed",
  failing: "Failing", scheduled: "Scheduled", blocked: "Blocked", unreachable: "Cannot be reached", silent: "Unknown",
  start: "Starting…", send: "Starting…", reset: "Forgetting…", pause: "Pausing…", resume: "Resuming…", stop: "Stopping…",
};

// Returns {node, show(snapshot)}, for the snapshots of controls.py.
export function statusPill() {
  const node = html("span", { class: "gsz-status", role: "status" });
  function show({ status, blocked, doing, silent }) {
    node.dataset.status = silent ? "silent" : blocked && status === "running" ? "blocked" : status;
    setText(node, WORDS[(silent ? null : doing) ?? node.dataset.status]);
  }
  return { node, show };
}

// What a replay has held back from other systems, and the way to send it. Returns {node, show(snapshot)}.
export function withheldBar(onSend) {
  const text = html("span", { class: "gsz-grow" });
  const send = Object.assign(html("button", { type: "button" }, "Send for real"), { onclick: onSend });
  const node = html("div", { class: "gsz-bar gsz-offer", role: "status", hidden: "" }, text, send);
  function show({ withheld, place, silent }) {
    [node.hidden, send.hidden, send.disabled] = [!withheld, Boolean(place), silent];
    setText(text, `${withheld.toLocaleString("en")} withheld: this is a replay, so nothing is sent to other systems.`);
  }
  return { node, show };
}
