// A control for each kind of option. Each is {node, input, show(option, form)}; `input` is what its label names.
import { html, setChildren } from "../../shared/static/dom.js";
import { fileBrowser } from "../../shared/static/file_browser.js";
import { button, datePicker, newId, sentence, setChoices, setValue, quotedName, textBox } from "../../shared/static/inputs.js";

const CODE = { class: "gsz-mono" };
const PLACEHOLDERS = { duration: "30s, 10min, 2h", distance: "500m, 2km, 1nmi", function: "module:name", secret: "${NAME}", yaml: "YAML or JSON" };

function line(option, edit) {
  const list = html("datalist", { id: newId() });
  const input = textBox({ list: list.id, ...(["expression", "function", "yaml"].includes(option.kind) && CODE) });
  input.oninput = () => edit.type(input.value);
  const browser = option.kind === "path" && fileBrowser(edit.model, input, () => edit.set(input.value));
  browser.button?.setAttribute("aria-label", `Browse for the ${option.name}`);
  const beside = browser.button ?? (option.isDate && datePicker(input, "Choose a date"));
  return {
    node: html("div", {}, beside ? html("div", { class: "gsz-row" }, input, beside) : input, list, browser.node ?? ""),
    input,
    show({ value, choices, default: fallback }) {
      setValue(input, value ?? "");
      input.placeholder = fallback || option.example || (choices.length && option.kind === "yaml" ? choices.join(", ") : PLACEHOLDERS[option.kind] ?? "");
      setChildren(list, choices.map((text) => html("option", { value: text })));
    },
  };
}

function lines(option, edit) {
  const many = option.kind === "names";
  const input = html("textarea", { rows: 2, spellcheck: false, ...(!many && CODE) });
  input.oninput = () => edit.type(many ? input.value.split("\n") : input.value);
  function show({ value, default: fallback }) {
    setValue(input, many ? (value ?? []).join("\n") : value ?? "");
    input.placeholder = fallback || option.example || (many ? "One on each line" : PLACEHOLDERS.yaml);
  }
  return { node: input, input, show };
}

function object() {
  const input = textBox({ readonly: "" });
  return { node: input, input, show: (option) => setValue(input, option.default || "Set it in a cell") };
}

function boolean(_, edit) {
  const input = html("input", { type: "checkbox" });
  input.onchange = () => edit.set(input.checked);
  return { node: input, input, show: ({ value }) => (input.checked = Boolean(value)) };
}

const offered = (option, form) => (option.kind.startsWith("field") ? form.fields : option.choices);

function choice(_, edit) {
  const input = html("select");
  input.onchange = () => edit.set(input.value);
  function show(option, form) {
    const names = [...new Set([...offered(option, form), option.value || ""])].filter(Boolean);
    const blank = option.default && option.value ? [] : [["", option.required ? "Choose…" : "Not set"]];
    setChoices(input, [...blank, ...names.map((name) => [name, name])], option.value ?? "");
  }
  return { node: input, input, show };
}

// The value lists the names in the order in which they were ticked.
function ticks(_, edit) {
  const node = html("div", { class: "gsz-ticks", role: "group" });
  let ticked = [];
  node.onchange = ({ target }) => edit.set((ticked = target.checked ? [...ticked, target.value] : ticked.filter((value) => value !== target.value)));
  function show(option, form) {
    ticked = option.value ?? [];
    const names = [...new Set([...offered(option, form), ...ticked])];
    const boxes = names.map((name) => html("label", {}, html("input", { type: "checkbox", value: name }), name));
    setChildren(node, boxes.length ? boxes : [html("span", { class: "gsz-quiet" }, option.kind === "columns" ? "Its columns show once they can be read." : "Connect it to see the fields.")]);
    for (const box of node.querySelectorAll("input")) box.checked = ticked.includes(box.value);
  }
  return { node, input: node, show };
}

function pairs({ noun, example }, edit) {
  const rows = html("div", { class: "gsz-pairs" });
  const read = () => [...rows.children].map((row) => [...row.querySelectorAll("input")].map((input) => input.value));
  function addRow() {
    const remove = button("×", () => {
      row.remove();
      add.focus();
      edit.set(read());
    }, { "aria-label": `Remove this ${noun}`, class: "gsz-icon" });
    const name = textBox({ placeholder: noun, "aria-label": sentence(`${noun} name`) });
    const row = html("div", {}, name, "=", textBox({ ...CODE, placeholder: example || "expression", "aria-label": noun === "fence attribute" ? "Event field" : "Expression" }), remove);
    rows.append(row);
    return name;
  }
  const add = button(`Add a ${noun}`, () => {
    addRow().focus();
    edit.set(read());
  });
  rows.oninput = () => edit.type(read());
  function show({ value }) {
    const wanted = value?.length ? value : [["", ""]];
    while (rows.children.length < wanted.length) addRow();
    while (rows.children.length > wanted.length) rows.lastChild.remove();
    rows.querySelectorAll("input").forEach((input, i) => setValue(input, wanted[i >> 1][i % 2]));
  }
  const node = html("div", { role: "group" }, rows, add);
  return { node, input: node, show };
}

// Adds buttons that put a field's name at the caret of the control's last expression.
const withFields = (make) => (option, edit) => {
  const control = make(option, edit);
  const chips = html("div", { class: "gsz-chips" });
  const last = () => [...control.node.querySelectorAll(".gsz-mono")].at(-1);
  chips.onmousedown = (event) => event.preventDefault();
  chips.onclick = ({ target }) => {
    if (!target.matches("button")) return;
    const input = control.node.querySelector(".gsz-mono:focus") ?? last();
    input.focus();
    input.setRangeText(quotedName(target.textContent), input.selectionStart, input.selectionEnd, "end");
    input.dispatchEvent(new Event("input", { bubbles: true }));
  };
  function show(now, form) {
    control.show(now, form);
    setChildren(chips, form.fields.map((name) => html("button", { type: "button", tabindex: -1, title: "Insert this field" }, name)));
  }
  return { ...control, after: chips, show };
};

function held(option, edit) {
  const fenced = option.kind === "geofences";
  const input = html("select");
  input.onchange = () => edit.ask({ do: "choose", choice: input.value });
  const open = button("Edit…", () => edit.ask({ do: "open editor" }), { "aria-label": `Edit ${option.name}` });
  const sources = fenced && fenceSources(edit);
  const node = html("div", {}, html("div", { class: "gsz-row" }, input, open), ...(sources.nodes ?? []));
  function show({ choices, value, required }, form) {
    if (fenced && form.fenceColumns) sources.showColumns(form.fenceColumns);
    setChoices(input, [["", required ? "Choose…" : "Not set"], ...choices.map((label, i) => [String(i), label])], value);
    open.disabled = fenced && !value;
  }
  return { node, input, show };
}

function fenceSources(edit) {
  const box = (name, label) => textBox({ name, placeholder: label, "aria-label": label });
  const [path, layer] = [box("path", "Fence file"), box("layer", "Layer, if it has several")];
  const lists = [["name", "Column of names"], ["category", "Column of categories"]].map(([name, label]) => html("select", { name, "aria-label": label, title: label }));
  const ask = (what) => edit.ask({ do: what, file: Object.fromEntries(new FormData(file)) });
  const browser = fileBrowser(edit.model, path, () => ask("fence columns"));
  const file = html("form", { class: "gsz-form-file", hidden: "" },
    html("div", { class: "gsz-row" }, path, browser.button), browser.node, ...lists, layer, box("crs", "CRS, if it states none"), html("button", {}, "Read"));
  path.onchange = layer.onchange = () => ask("fence columns");
  file.onsubmit = (event) => (event.preventDefault(), ask("read fences"));
  function showColumns(columns) {
    for (const list of lists) setChoices(list, [["", `${list.title}…`], ...columns.map((name) => [name, name])], columns.includes(list.value) ? list.value : "");
  }
  showColumns([]);
  const toggle = button("From a file…", () => {
    file.hidden = !file.hidden;
    toggle.setAttribute("aria-expanded", !file.hidden);
    path.focus();
  }, { "aria-expanded": false });
  return { nodes: [html("div", { class: "gsz-row" }, button("Draw new fences", () => edit.ask({ do: "new fences" })), toggle), file], showColumns };
}

const BY_KIND = {
  boolean, choice, object, field: choice, column: choice, choices: ticks, fields: ticks, columns: ticks, names: lines, definition: held, geofences: held,
  expression: withFields(line), expressions: withFields(pairs),
};

// `edit` has the widget's model, set(value), type(value), which waits for a pause in typing, and ask(message).
export function controlFor(option, edit) {
  return (BY_KIND[option.kind] ?? (option.kind === "yaml" && !option.choices.length ? lines : line))(option, edit);
}
