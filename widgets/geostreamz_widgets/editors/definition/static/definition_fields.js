// The list of a definition's fields, with the options of each.
import { html, setChildren, setText } from "../../../shared/static/dom.js";
import { button, labelled, newId, sentence, setChoices, textBox, zoneList } from "../../../shared/static/inputs.js";

export const NUMBERS = ["short", "integer", "long", "float", "double"];
const TYPES = ["string", "boolean", ...NUMBERS, "date", "geometry", "group"].map((type) => [type, type]);
const MARKS = [["", "Automatic"], [".,", "1,234.5"], [",", "1234,5"], [",.", "1.234,5"], [". ", "1 234.5"], [", ", "1 234,5"], [".'", "1'234.5"], [",'", "1'234,5"]];
// Each has a label, the types that it is for, and its choices or its placeholder.
const OPTIONS = {
  format: ["Date format", ["date"], "Automatic"],
  timezone: ["Time zone", ["date"], "UTC"],
  time_of_day: ["Time of day from", ["date"], "This column"],
  unit: ["Unit", ["date"], [["", "Automatic"], ["s", "Seconds"], ["ms", "Milliseconds"]]],
  height: ["Height in", [...NUMBERS, "geometry"], [["", "Not stated"], ["m", "Metres"], ["ft", "Feet"]]],
  marks: ["Numbers", NUMBERS, MARKS],
  zeros: ["Leading zeros", NUMBERS, [["", "Read as a number"], ["rejected", "Reject"]]],
  shape: ["Shape", ["geometry"], [["any", "Any"], ["point", "Point"], ["point_z", "Point with height"]]],
  crs: ["CRS", ["geometry"], "EPSG:4326"],
  column: ["Column", null, "Same as the name"],
  nulls: ["Null codes", null, "as 511, n/a"],
  tags: ["Tags", null, ""],
};
const optionsOf = (field) => Object.entries(OPTIONS).filter(([, [, types]]) => types?.includes(field.type) ?? true);

export const newField = (name = "") => ({ id: newId(), name, type: "string", members: [] });

function summary(field) {
  const said = optionsOf(field).filter(([name]) => field[name] && field[name] !== "any").map(([name, [, , choices]]) => {
    const text = Array.isArray(choices) ? choices.find(([value]) => value === field[name])[1] : field[name];
    return { nulls: `null: ${text}`, column: `from ${text}` }[name] ?? text;
  });
  return [...(field.many ? ["list"] : []), ...said].join(" · ");
}

export function fieldList(link, onRename) {
  const opened = new Set();
  const zones = zoneList();
  const body = html("div", { role: "list", "aria-label": "Fields" });
  const empty = html("div", { class: "gsz-empty" }, "No fields yet. Open a file or paste some text to infer them, or add them one by one.");
  const head = html("div", { class: "gsz-field-line gsz-field-head gsz-heading", "aria-hidden": true }, ...["Field", "Type", "Role and options", "Sample values", ""].map((text) => html("span", {}, text)));
  const node = html("div", { class: "gsz-scroll gsz-field-list" }, head, body, empty, zones);
  let rows = [];

  function changed(key) {
    link.edited();
    link.rebuild(key);
  }

  function add(siblings, name) {
    const field = newField(name);
    siblings.push(field);
    changed(`${field.id} name`);
  }

  function row(field, siblings, depth) {
    const locked = link.draft.owner !== "user";
    const controls = {};
    const labels = [];
    const named = (node, key, label) => (labels.push([node, label]), (node.dataset.key = `${field.id} ${key}`), node);
    function control(key, label, choices) {
      const listed = Array.isArray(choices);
      const node = listed ? setChoices(html("select"), choices, field[key] || choices[0][0]) : textBox({ placeholder: locked && ["nulls", "tags"].includes(key) ? "None" : choices, value: field[key] ?? "" });
      node[listed ? "disabled" : "readOnly"] = locked;
      if (key === "timezone") node.setAttribute("list", zones.id);
      node.oninput = () => {
        if (key === "name") keepColumn(node.value);
        field[key] = node.value;
        if (key === "type") return changed();
        link.edited({ typing: !listed });
        describe();
        if (key === "name") onRename();
      };
      if (key === "format") node.title = "In strptime codes, such as %d/%m/%Y %H:%M";
      return (controls[key] = named(node, key, `${label} of`));
    }
    // A field that came with the form, and that the sample has, goes on reading its column under a new name.
    const given = /^f\d+$/.test(field.id);
    function keepColumn(name) {
      const column = field.column || (given && values.title ? field.name : "");
      field.column = column === name ? "" : column;
      if (controls.column) controls.column.value = field.column;
    }
    const at = siblings.indexOf(field);
    function move(by, key) {
      if (locked || !siblings[at + by]) return;
      siblings.splice(at + by, 0, ...siblings.splice(at, 1));
      changed(key && `${field.id} ${key}`);
    }
    function remove() {
      siblings.splice(at, 1);
      const next = siblings[at] ?? siblings[at - 1];
      changed(next ? `${next.id} remove` : "add");
    }
    const icon = (text, key, label, onclick) => named(button(text, onclick, { class: "gsz-icon", title: label }), key, label);

    const details = html("div", { class: "gsz-field-options" });
    function disclose(open) {
      opened[open ? "add" : "delete"](field.id);
      more.setAttribute("aria-expanded", open);
      details.hidden = !open;
      if (!open || details.children.length) return;
      const many = named(html("input", { type: "checkbox" }), "many", "List in");
      Object.assign(many, { checked: field.many, disabled: locked, onchange: () => ((field.many = many.checked), link.edited(), describe()) });
      details.append(...optionsOf(field).map(([key, [label, , choices]]) => labelled(label, control(key, label, choices))), labelled("List", many));
      describe();
    }
    const more = named(button("Options", () => disclose(details.hidden), { class: "gsz-small" }), "options", "Options of");
    const edits = locked ? [] : [icon("↑", "up", "Move up", () => move(-1, "up")), icon("↓", "down", "Move down", () => move(1, "down")), icon("✕", "remove", "Remove", remove)];
    const [role, said, values] = [html("span", { class: "gsz-badge" }), html("span", { class: "gsz-clipped gsz-quiet" }), html("span", { class: "gsz-clipped gsz-quiet" })];
    const member = field.type === "group" && !locked ? [named(button("Add member", () => add(field.members), { class: "gsz-small" }), "member", "Add member to")] : [];
    const name = control("name", "Name", "Name");
    name.style.marginLeft = `${16 * depth}px`;
    name.onkeydown = (event) => {
      const by = event.altKey && { ArrowUp: -1, ArrowDown: 1 }[event.key];
      if (by) event.preventDefault(), move(by);
    };
    const line = html("div", { class: "gsz-field-line" }, name, control("type", "Type", TYPES), html("span", { class: "gsz-field-cell" }, role, ...member, said), values, html("span", { class: "gsz-field-cell gsz-field-actions" }, more, ...edits));
    const [problem, warning] = [html("span", { class: "gsz-problem", role: "alert" }), html("span", { class: "gsz-warning" })];
    const fixes = html("span", { class: "gsz-field-cell" });
    const notes = html("div", { class: "gsz-field-notes", hidden: "" }, problem, fixes, warning);
    const node = html("div", { class: "gsz-field", role: "listitem" }, line, details, notes);

    function describe() {
      for (const [element, label] of labels) element.setAttribute("aria-label", `${label} ${field.name || "the new field"}`);
      setText(said, (said.title = summary(field)));
    }
    function use(format) {
      [field.format, link.draft.owner] = [format, "user"];
      changed(`${field.id} format`);
    }
    let blamed;
    function show(content, roles) {
      const found = content.problems[field.id];
      if (found && !locked && found.control !== blamed && found.control in OPTIONS) disclose(true);
      blamed = found?.control;
      for (const [key, element] of Object.entries(controls)) element.setAttribute("aria-invalid", key === blamed);
      setText(problem, sentence(found?.text));
      setChildren(fixes, (found?.formats ?? []).map((format) => button(`Use ${format}`, () => use(format), { class: "gsz-small" })));
      setText(warning, found ? "" : (content.warnings[field.id] ?? ""));
      notes.hidden = !found && !warning.textContent;
      setText(values, (values.title = (content.values[field.id] ?? []).join("  ·  ")));
      setText(role, roles[field.id] ?? "");
    }
    describe();
    disclose(opened.has(field.id));
    return [{ node, show }, ...(field.type === "group" ? field.members.flatMap((member) => row(member, field.members, depth + 1)) : [])];
  }

  return {
    node,
    add: (name) => add(link.draft.fields, name),
    build() {
      const { fields, owner } = link.draft;
      rows = fields.flatMap((field) => row(field, fields, 0));
      body.replaceChildren(...rows.map(({ node }) => node));
      node.classList.toggle("gsz-locked", owner !== "user");
      [head.hidden, empty.hidden] = [!rows.length, rows.length > 0];
    },
    show: (content, roles) => rows.forEach((fieldRow) => fieldRow.show(content, roles)),
  };
}
