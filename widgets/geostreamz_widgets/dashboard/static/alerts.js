// The Alerts tab. dashboard/alerts.py is the other end.
import { html, setChildren, setText } from "../../shared/static/dom.js";
import { button, keepingFocus, sentence, textBox } from "../../shared/static/inputs.js";

const COLUMNS = ["Started", "Alert", "Track", "Type", "Status", "Acknowledged", "Assigned to", "Note"];

// Returns {node, show(alerts, silent)}.
export function alertList(send) {
  let [chosen, shown] = [null, { rows: [] }];
  const name = textBox({ "aria-label": "Name", placeholder: "Name", maxlength: 200 });
  const note = textBox({ "aria-label": "Note", placeholder: "Note", maxlength: 2000, class: "gsz-grow" });
  function act(verb) {
    send({ alert: chosen, verb, name: name.value, note: note.value });
    note.value = "";
  }
  const actions = [button("Acknowledge", () => act("acknowledge"), { class: "gsz-primary" }), button("Assign", () => act("assign")), button("Save note", () => act("annotate"))];
  const look = button("Show on the map", () => send({ alert: chosen, verb: "show" }));
  const [form, hint] = [html("span", { class: "gsz-alert-form" }, name, note, ...actions), html("span", { class: "gsz-quiet" })];
  const [body, problem] = [html("tbody"), html("div", { class: "gsz-error", role: "alert" })];
  const grid = html("table", { class: "gsz-table gsz-alerts", "aria-label": "Alerts" }, html("thead", {}, html("tr", {}, ...COLUMNS.map((title) => html("th", {}, title)))), body);
  const empty = html("div", { class: "gsz-empty" }, "No incident is open, and none has ended lately.");
  const node = html("div", {}, html("div", { class: "gsz-bar" }, hint, form, look), problem, html("div", { class: "gsz-scroll" }, grid, empty));
  const choose = ({ target }) => ((chosen = target.closest("tr")?.dataset.key ?? chosen), show(shown));
  body.onpointerdown = choose; // a click is lost if its row is drawn anew meanwhile
  body.onkeydown = (event) => ["Enter", " "].includes(event.key) && (event.preventDefault(), choose(event));

  function show(now, silent) {
    shown = now;
    const row = now.rows.find(({ id }) => id === chosen);
    setText(hint, [now.mayWork ? (row ? "" : "Choose an alert.") : "Read-only.", now.cut ? `The first ${now.rows.length} are listed.` : ""].join(" ").trim());
    setText(problem, sentence(now.problem));
    [form.hidden, look.hidden] = [!now.mayWork, !now.mayShow];
    for (const action of [...actions, look]) action.disabled = !row || Boolean(silent);
    actions[0].disabled ||= row.acknowledged;
    keepingFocus(node, () => setChildren(body, now.rows.map(({ id, cells, acknowledged }) =>
      html("tr", { tabindex: 0, "data-key": id, "aria-selected": id === chosen, "data-acknowledged": acknowledged, "data-kind": cells[3] },
        ...cells.map((text) => html("td", { title: text }, text))))));
    [grid.hidden, empty.hidden] = [!now.rows.length, now.rows.length > 0];
  }
  return { node, show };
}
