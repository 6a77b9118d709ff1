// The drawer in which changes are tried on the past. designer/trial.py is the other end.
import { html, setText } from "../../shared/static/dom.js";
import { button, sentence, setChoices, textBox } from "../../shared/static/inputs.js";
import { table } from "../../shared/static/parts.js";

const SPANS = [["1", "its last hour"], ["24", "its last day"], ["168", "its last week"], ["", "all of it"]];

// Returns {node, show(trial)}.
export function trialBox(send) {
  const path = textBox({ "aria-label": "The past to try it on", class: "gsz-grow" });
  const span = setChoices(html("select", { "aria-label": "How much of the past", title: "A file is replayed whole" }), SPANS, "24");
  const compare = button("Compare", () => send({ do: "try", path: path.value, hours: span.value }));
  const map = button("Map the differences", () => send({ do: "map trial" }));
  const [note, summary] = [html("div", { class: "gsz-bar gsz-quiet", role: "status" }), table("Differences", "")];
  const node = html("div", { class: "gsz-drawer", hidden: "" }, html("div", { class: "gsz-bar" }, "Try it on", path, span, compare, map), note, summary.node);
  function show(trial) {
    if (!trial) return void (node.hidden = true);
    path.placeholder = trial.own || "A history, a recording or a file";
    [compare.disabled, map.hidden, summary.node.hidden] = [trial.busy, !trial.table, !trial.table];
    setText(note, sentence(trial.note) || (trial.table ? "Rows of each output. An incident counts once." : "Nothing is sent or written, and the service runs on."));
    if (trial.table) summary.show(trial.table);
  }
  return { node, show };
}
