import { html, setText } from "../../../shared/static/dom.js";
import { code, ownKeys, table, tabs } from "../../../shared/static/parts.js";
import { draftLink } from "../../static/draft.js";
import { button, labelled, newId, sentence, textBox } from "../../../shared/static/inputs.js";
import { rateBar } from "./generator_rate.js";

// Each with its label, and what a blank means.
const OPTIONS = { seed: ["Seed", "any"], events: ["Events", "no end"], blocksize: ["Block size", "1"], rate: ["Rate", "full speed"], pause: ["Pause", "none"] };

function mark(box, message, text = "") {
  box.setAttribute("aria-invalid", Boolean(text));
  setText(message, text);
}

function render({ model, el }) {
  const root = ownKeys(html("div", { class: "gsz gsz-frame gsz-editor gsz-generator", role: "group", "aria-label": "Generator" }));
  const link = draftLink(model, root, { build, show });
  let rows = [];

  const list = html("div", { role: "list", "aria-label": "Fields" });
  const add = button("Add field", () => {
    const field = { id: newId(), name: "", text: "" };
    link.draft.fields.push(field);
    changed(`${field.id} name`);
  }, { "data-key": "add" });
  const movers = html("span", { class: "gsz-quiet" });
  const problem = html("div", { class: "gsz-error", role: "alert" });
  const options = Object.entries(OPTIONS).map(([name, [label, placeholder]]) => {
    const message = html("div", { class: "gsz-problem", id: newId() });
    const box = textBox({ placeholder, "aria-describedby": message.id });
    box.oninput = () => ((link.draft.options[name] = box.value), link.edited({ typing: true }));
    return { name, label, box, message };
  });
  const rate = rateBar((perSecond, move) => {
    // The form follows, so that Apply does not bring the old rate back.
    link.draft.options.rate = options.find(({ name }) => name === "rate").box.value = String(perSecond ?? "");
    link.edited();
    link.send({ rate: perSecond, move });
  });
  const [preview, python] = [table("First rows", "The first rows show here."), code("Python for this generator")];
  const { note, refusal, apply } = link.parts;
  const run = button("Start", () => link.send({ run: run.textContent.toLowerCase() }), { hidden: "" });
  root.append(
    html("div", { class: "gsz-bar" }, html("span", { class: "gsz-title gsz-grow" }, "Generator"), note, run, apply),
    refusal,
    problem,
    rate.node,
    html("div", { class: "gsz-generator-row gsz-heading" }, ...["Field", "Expression", "Type"].map((text) => html("span", {}, text))),
    html("div", { class: "gsz-scroll" }, list),
    html("div", { class: "gsz-bar" }, add, movers),
    html("div", { class: "gsz-bar gsz-generator-options" }, ...options.map(({ label, box }) => labelled(label, box)), ...options.map(({ message }) => message)),
    tabs({ Rows: preview.node, Python: python.node }).node,
  );
  el.append(root);

  function changed(key) {
    link.edited();
    link.rebuild(key);
  }

  function row(field, index, fields) {
    const message = html("div", { class: "gsz-problem", id: newId() });
    const [name, text] = ["name", "text"].map((part) => {
      const box = textBox({ "data-key": `${field.id} ${part}`, "aria-describedby": message.id, class: `gsz-generator-${part}` });
      box.value = field[part];
      box.oninput = () => ((field[part] = box.value), link.edited({ typing: true }));
      return box;
    });
    name.ariaLabel = `Name of field ${index + 1}`;
    text.ariaLabel = `Expression of field ${index + 1}`;
    const icon = (sign, label, act) => button(sign, act, { class: "gsz-icon", title: label, "aria-label": `${label} field ${index + 1}`, "data-key": `${field.id} ${label}` });
    const move = (sign, label, to) => icon(sign, label, () => {
      if (!fields[to]) return;
      fields.splice(to, 0, ...fields.splice(index, 1));
      changed(`${field.id} ${label}`);
    });
    const remove = icon("✕", "Remove", () => {
      fields.splice(index, 1);
      changed(fields[index] ? `${fields[index].id} name` : "add");
    });
    const type = html("span", { class: "gsz-quiet gsz-clipped" });
    const tools = html("span", {}, move("↑", "Raise", index - 1), move("↓", "Lower", index + 1), remove);
    return { field, text, type, message, node: html("div", { class: "gsz-generator-row", role: "listitem" }, name, text, type, tools, message) };
  }

  function build() {
    rows = link.draft.fields.map(row);
    list.replaceChildren(...rows.map(({ node }) => node));
    for (const { name, box } of options) box.value = link.draft.options[name];
  }

  function show(content) {
    for (const { field, text, type, message } of rows) {
      const own = (byId) => (Object.hasOwn(byId, field.id) ? byId[field.id] : "");
      setText(type, own(content.types));
      mark(text, message, sentence(own(content.faults)));
    }
    for (const { name, label, box, message } of options) {
      box.title = content.hints[name];
      mark(box, message, content.problems[name] && `${label}: ${content.problems[name]}`);
    }
    setText(problem, Object.entries(content.problems).filter(([name]) => !(name in OPTIONS)).map(([, text]) => sentence(text)).join(" "));
    setText(movers, content.movers);
    rate.show(content.live, content.silent);
    run.hidden = !content.live;
    setText(run, content.live?.running ? "Stop" : "Start");
    run.disabled = content.silent || !(content.valid || content.live?.running);
    // Half-typed expressions are invalid, so the last good rows stay, dimmed.
    if (content.valid) preview.show(content.preview);
    preview.node.classList.toggle("gsz-stale", !content.valid);
    python.show(content.python || "# Mend what is marked above to see the code.");
  }

  return link.start();
}

export default { render };
