// The form of the selected element. It is built once for each element, so a refresh never takes the focus.
import { html, setChildren, setText } from "../../shared/static/dom.js";
import { button, newId, sentence, setChoices, setValue, textBox } from "../../shared/static/inputs.js";
import { controlFor } from "./form_controls.js";

const spaced = (name) => name.replace(/[_.]/g, " ").replace(/\b(crs|url)$/, (word) => word.toUpperCase());
const titled = (name) => spaced(name)[0].toUpperCase() + spaced(name).slice(1);

// The models' descriptions put code between backticks.
export const described = (text) => text.split(/`+/).map((part, i) => (i % 2 ? html("code", {}, part) : part));

// A labelled control with its error and its help. Returns {node, label, fail(text)}.
function labelled(title, control, { help = "", inline = false } = {}) {
  const { input } = control;
  input.id = newId();
  const label = html("label", { for: input.id, id: newId() }, title);
  const error = html("div", { class: "gsz-problem", id: newId(), "aria-live": "polite" });
  const note = html("div", { class: "gsz-help", id: newId() }, ...described(help));
  input.setAttribute("aria-labelledby", label.id);
  input.setAttribute("aria-describedby", `${error.id} ${note.id}`);
  const head = inline ? [html("div", { class: "gsz-row" }, control.node, label)] : [label, control.node];
  return {
    label,
    node: html("div", { class: "gsz-option" }, ...head, error, note, control.after ?? ""),
    fail(text = "") {
      setText(error, sentence(text));
      input.setAttribute("aria-invalid", Boolean(text));
    },
  };
}

function nameBox(send) {
  const input = textBox();
  let shown = null;
  input.onchange = () => send({ do: "rename", name: input.value, beside: ":name" });
  const field = labelled("Name", { node: input, input });
  function show(form, errors) {
    if (form.name !== shown) setValue(input, (shown = form.name));
    else if (!errors[":name"] && document.activeElement !== input) setValue(input, shown);
    field.fail(errors[":name"]);
  }
  return { node: field.node, show };
}

function readsFrom(port, title, beside, help, send, insert) {
  const input = html("select");
  const list = html("div", { class: "gsz-chips" });
  // Arrow keys change a closed list at each step, so the link is made by the button.
  const connect = button("Connect", () => {
    send({ do: "connect", link: input.value, port, beside });
    input.value = "";
    input.focus();
  });
  input.onchange = () => (connect.disabled = !input.value);
  list.onclick = ({ target }) => {
    if (target.dataset.insert) return insert({ link: target.dataset.insert, port });
    if (!target.dataset.link) return;
    send({ do: "disconnect", link: target.dataset.link, port });
    input.focus();
  };
  const field = labelled(title, { node: html("div", {}, list, html("div", { class: "gsz-row" }, input, connect)), input }, { help });
  function show(form, errors) {
    const read = form.sources[port];
    const others = form.readable.filter((link) => !read.includes(link));
    const chip = (link) => html("button", { type: "button", class: "gsz-read-link", "data-link": link, "aria-label": `Disconnect ${link}` }, `${link} ×`);
    const plus = (link) => html("button", { type: "button", "data-insert": link, title: `Insert a step after ${link}`, "aria-label": `Insert a step after ${link}` }, "+");
    setChildren(list, read.flatMap((link) => [chip(link), plus(link)]));
    const choices = [["", read.length ? "Merge with…" : "Choose…"], ...others.map((link) => [link, link])];
    setChoices(input, choices, others.includes(input.value) ? input.value : "");
    connect.disabled = !input.value;
    field.fail(errors[beside]);
  }
  return { node: field.node, show };
}

// A button that opens the editor of a whole element: an input's definition, or a mapping.
function editorButton(title, label, send, summary) {
  const text = html("span", { class: "gsz-grow" });
  const input = button(label, () => send({ do: "open editor", option: "", beside: ":editor" }));
  const field = labelled(title, { node: html("div", { class: "gsz-row" }, text, input), input });
  input.setAttribute("aria-label", label);
  input.removeAttribute("aria-labelledby");
  return { node: field.node, show: (form, errors) => (setText(text, summary(form)), field.fail(errors[":editor"])) };
}

// A list of the definitions that an import has written beside the service file.
function importedDefinitions(send) {
  const list = html("select");
  list.onchange = () => send({ do: "take definition", name: list.value, beside: ":editor" });
  const field = labelled("Imported definitions", { node: list, input: list });
  function show({ definitions }) {
    field.node.style.display = definitions.length ? "" : "none";
    setChoices(list, [["", "Choose one…"], ...definitions.map((name) => [name, name])], "");
  }
  return { node: field.node, show };
}

function optionBox(option, index, send, sendLater, model) {
  const about = { option: option.name, beside: option.name };
  const control = controlFor(option, {
    model,
    set: (value) => send({ do: "set", value, ...about }),
    type: (value) => sendLater({ do: "set", value, ...about }),
    ask: (message) => send({ ...message, ...about }),
  });
  const field = labelled(titled(option.name), control, { help: option.description, inline: option.kind === "boolean" });
  function show(form, errors) {
    const now = form.options[index];
    control.show(now, form);
    control.input.ariaRequired = now.required ? "true" : null;
    field.label.classList.toggle("gsz-required", now.required);
    field.fail(errors[option.name]);
  }
  return { node: field.node, show };
}

function build(form, channel, chooseType) {
  const send = (message) => channel.send({ ...message, key: form.key });
  const sendLater = (message) => channel.sendLater({ ...message, key: form.key });
  const ports = Object.keys(form.sources);
  const options = form.options.map((option, i) => optionBox(option, i, send, sendLater, channel.model));
  const required = form.options.filter((option) => option.leads).length;
  const editors = [];
  if (form.kind === "input") editors.push(editorButton("Definition", "Edit definition…", send, (now) => now.definition || "None yet"), importedDefinitions(send));
  if (form.maps) editors.push(editorButton("Mapping", "Map fields…", send, () => "Source and target, side by side"));
  const leading = [...options.slice(0, required), ...editors];
  const links = ports.map((port, i) => {
    const replaces = form.options.some((option) => option.name === port) ? `: a flow in place of the option \`${port}\`` : "";
    const help = form.optional.includes(port) ? `Optional${replaces}.` : "";
    return readsFrom(port, port === "in" ? "Reads from" : `Reads from (${port})`, i ? `:from ${port}` : ":from", help, send, (link) => chooseType("step", { do: "insert", key: form.key, ...link }));
  });
  const parts = [nameBox(send), ...leading, ...links, ...options.slice(required)];
  const general = html("div", { class: "gsz-error", role: "alert" });
  const head = html("div", { class: "gsz-form-head" },
    html("span", { class: "gsz-grow" }, html("b", {}, form.type), html("span", { class: "gsz-quiet" }, ` ${form.kind}`)),
    button("Type…", () => chooseType(form.kind, { do: "retype", key: form.key }), { "aria-label": "Change its type" }),
    button("Copy", () => send({ do: "copy" }), { "aria-label": "Copy this element", title: "Ctrl+D" }),
    button("Delete", () => send({ do: "delete" }), { "aria-label": "Delete this element" }));
  const [why, accept] = [html("div"), button("Use it as it is", () => send({ do: "accept" }))];
  const reason = html("div", { class: "gsz-summary gsz-reason" }, why, accept);
  const body = html("div", { class: "gsz-form-body" }, reason, html("div", { class: "gsz-help gsz-summary" }, ...described(form.summary)), ...parts.map((part) => part.node));
  return {
    nodes: [head, general, body],
    focus(onProblem) {
      const invalid = onProblem && body.querySelector('[aria-invalid="true"]')?.closest(".gsz-option");
      const part = invalid || (leading[0] ?? parts[0]).node;
      part.querySelector("input, textarea, select, button:enabled")?.focus();
      if (invalid) invalid.scrollIntoView({ block: "nearest" });
    },
    show(now, errors) {
      setText(general, sentence(errors[""] ?? ""));
      setText(why, sentence(now.reason));
      [reason.hidden, accept.hidden] = [!now.reason, !now.hasType];
      for (const part of parts) part.show(now, errors);
    },
  };
}

// Returns {node, show(form, refused), focus(onProblem)}.
export function elementForm(channel, chooseType) {
  const node = html("div", { class: "gsz-form", role: "group", "aria-label": "Options of the selected element" });
  let [built, shape] = [null, undefined];
  function show(form, refused) {
    const wanted = form && JSON.stringify([form.key, form.kind, form.type, form.options.map((option) => [option.name, option.kind])]);
    if (wanted !== shape) {
      [built, shape] = [form && build(form, channel, chooseType), wanted];
      node.replaceChildren(...(built?.nodes ?? [html("div", { class: "gsz-empty" }, "Select an element to set its options.")]));
    }
    const { "": _, ...beside } = refused;
    built?.show(form, { ...form.errors, ...beside });
  }
  return { node, show, focus: (onProblem) => built?.focus(onProblem) };
}
