// One target field: its name, what it takes, and its flags.
import { html, setText } from "../../../shared/static/dom.js";
import { button, datePicker, sentence, setChoices, quotedName, textBox } from "../../../shared/static/inputs.js";

const WRITTEN = { constant: "A value", expression: "as speed * 1.852" };

// `pick` links the chosen source field to this rule, and tells whether there was one.
export function targetRow(link, rule, pick) {
  const free = link.content.targetName === null;
  const keyed = (node, key) => ((node.dataset.key = `${rule.id} ${key}`), node);
  function set(kind, text, key) {
    Object.assign(rule, { kind, text });
    link.edited();
    link.rebuild(`${rule.id} ${key}`);
  }
  const port = keyed(button("", () => pick(rule) || takes.focus(), { class: "gsz-port" }), "port");
  const name = free ? keyed(textBox({ value: rule.name, placeholder: "Name" }), "name") : html("span", { class: "gsz-clipped", title: rule.name }, rule.name);
  name.oninput = () => ((rule.name = name.value), link.edited({ typing: true }), describe());
  const [type, role, flag] = [html("span", { class: "gsz-quiet gsz-clipped gsz-type" }), html("span", { class: "gsz-badge" }), html("span", { class: "gsz-badge gsz-warning" })];

  const takes = keyed(html("select"), "takes");
  takes.onchange = () => {
    const [kind, ...field] = takes.value.split(":");
    set(kind, kind === "expression" && rule.kind === "field" ? quotedName(rule.text) : field.join(":"), "takes");
  };
  const text = keyed(textBox({ value: rule.kind in WRITTEN ? rule.text : "", placeholder: WRITTEN[rule.kind] ?? "", class: `gsz-grow gsz-${rule.kind}` }), "text");
  text.hidden = !(rule.kind in WRITTEN);
  text.oninput = () => ((rule.text = text.value), link.edited({ typing: true }));
  const picker = datePicker(text, `Choose a date for ${rule.name}`);
  const suggested = button("", () => set("field", link.content.rows[rule.id].suggestion, "takes"), { class: "gsz-small gsz-clipped", hidden: "" });
  const remove = keyed(button("✕", () => {
    const { rules } = link.draft;
    const at = rules.indexOf(rule);
    rules.splice(at, 1);
    link.edited();
    link.rebuild(rules.length ? `${(rules[at] ?? rules[at - 1]).id} remove` : "add");
  }, { class: "gsz-icon", title: "Remove" }), "remove");

  const [problem, warning] = [html("div", { class: "gsz-problem", role: "alert" }), html("div", { class: "gsz-warning" })];
  const about = html("span", { class: "gsz-mapper-cell" }, name, role, type);
  const line = html("div", { class: "gsz-mapper-line" }, port, about, html("span", { class: "gsz-mapper-cell" }, takes, text, flag, suggested, picker), ...(free ? [remove] : []));
  const node = html("div", { class: "gsz-target", role: "listitem" }, line, problem, warning);
  node.addEventListener("click", (event) => event.target.closest("button, select, input") || pick(rule));
  node.rule = rule;

  function describe() {
    const labels = [[port, "Link to"], [takes, "Source of"], [text, rule.kind === "constant" ? "Constant for" : "Expression for"], ...(free ? [[name, "Name of"], [remove, "Remove"]] : [])];
    for (const [element, label] of labels) element.setAttribute("aria-label", `${label} ${rule.name || "the new field"}`);
  }

  function show({ rows, sources }) {
    const row = rows[rule.id] ?? { implied: [], reads: [] };
    const automatic = row.implied.length ? `${row.implied.join(", ")} (automatic)` : "Not mapped";
    const kinds = [["auto", automatic], ["constant", "Constant"], ["expression", "Expression"], ...(free && rule.kind !== "empty" ? [] : [["empty", "Always null"]])];
    setChoices(takes, [...kinds, ...sources.map(({ name }) => [`field:${name}`, name])], rule.kind === "field" ? `field:${rule.text}` : rule.kind);
    setText(type, row.type ?? "");
    picker.hidden = rule.kind !== "constant" || row.type !== "date";
    setText(role, row.role ?? "");
    takes.classList.toggle("gsz-warning", Boolean(row.unmapped) && !free);
    setText(flag, row.unmapped && !free && !row.suggestion ? "unmapped" : row.loss ? "lossy" : "");
    setText(problem, sentence(row.problem));
    setText(warning, row.rejects || sentence(row.loss));
    suggested.hidden = !row.suggestion;
    setText(suggested, (suggested.title = `Use ${row.suggestion ?? ""}`));
    const misnamed = free && (!rule.name.trim() || link.draft.rules.find((other) => other.name === rule.name) !== rule);
    const blamed = row.problem && (misnamed ? name : text.hidden ? takes : text);
    for (const element of [takes, text, ...(free ? [name] : [])]) element.setAttribute("aria-invalid", element === blamed);
    port.classList.toggle("gsz-linked", row.reads.length > 0 || rule.kind === "constant");
    const kind = row.problem ? "gsz-broken" : row.loss ? "gsz-lossy" : rule.kind === "auto" ? "gsz-implied" : "";
    return row.suggestion ? [{ name: row.suggestion, to: port, kind: "gsz-suggested" }] : row.reads.map((name) => ({ name, to: port, kind }));
  }
  describe();
  return { node, show };
}
