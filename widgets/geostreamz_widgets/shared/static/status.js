// A service's status, as a coloured pill. Its styles are in parts.css.
import { html, setText } from "./dom.js";

const WORDS = {
  new: "Not started", running: "Running", paused: "Paused", finished: "Finished", stopped: "Stopped", failed: "Failed",
  failing: "Failing", scheduled: "Scheduled", blocked: "Blocked", unreachable: "Cannot be reached", silent: "Unknown",
  start: "Starting…", pause: "Pausing…", resume: "Resuming…", stop: "Stopping…",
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
