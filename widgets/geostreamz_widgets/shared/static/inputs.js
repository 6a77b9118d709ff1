// Buttons, boxes and lists, and ways to change them under a person's hands.
import { html } from "./dom.js";

export const newId = () => `gsz-${Math.random().toString(36).slice(2)}`;

// The engine's messages begin in lower case, so that a name can go in front.
export const sentence = (text = "") => text.replace(/^[a-z](?=[a-z]* )/, (letter) => letter.toUpperCase());

export function button(text, onclick, attributes = {}) {
  return Object.assign(html("button", { type: "button", ...attributes }, text), { onclick });
}

export const labelled = (text, control) => html("label", { class: "gsz-labelled" }, html("span", { class: "gsz-heading" }, text), control);

export const textBox = (attributes) => html("input", { type: "text", spellcheck: false, autocomplete: "off", ...attributes });

// Give a select its [value, text] choices. It is left alone while they stay the same, so that an open list stays open.
export function setChoices(select, choices, value) {
  const signature = JSON.stringify(choices);
  if (select.signature !== signature) select.replaceChildren(...choices.map(([key, text]) => html("option", { value: key }, text)));
  select.signature = signature;
  if (select.value !== value) select.value = value;
  return select;
}

// Run `build`, which may replace controls, and then focus the one with `key`, or else the one that had the focus.
export function keepingFocus(root, build, key) {
  const active = root.contains(document.activeElement) ? document.activeElement : null;
  const scrolled = [...root.querySelectorAll(".gsz-scroll")].map((node) => [node, node.scrollTop]);
  build();
  for (const [node, top] of scrolled) node.scrollTop = top;
  const wanted = key ?? active?.dataset.key;
  const next = wanted && root.querySelector(`[data-key="${CSS.escape(wanted)}"]`);
  if (!next || next === document.activeElement) return;
  next.focus();
  if (!key && next.type === "text") next.setSelectionRange(active.selectionStart, active.selectionEnd);
}

// Writing the same text again would move the caret.
export function setValue(input, value) {
  if (input.value !== value) input.value = value;
}

const WORDS_OF_EXPRESSIONS = /^(and|or|not|in|is|if|else|True|False|None)$/;

// A field's name, as an expression has it.
export const quotedName = (name) => (/^[A-Za-z_]\w*$/.test(name) && !WORDS_OF_EXPRESSIONS.test(name) ? name : `\`${name}\``);

// A calendar for a text box that takes a date and a time.
export function datePicker(input, label) {
  const picker = html("input", { type: "datetime-local", class: "gsz-date-picker", title: label, "aria-label": label });
  picker.onfocus = () => (picker.value = input.value.replace(" ", "T").slice(0, 16));
  picker.onchange = () => {
    input.value = picker.value.replace("T", " ");
    for (const type of ["input", "change"]) input.dispatchEvent(new Event(type, { bubbles: true }));
  };
  return picker;
}

// Suggestions for a box that names a time zone.
export const zoneList = () => html("datalist", { id: newId() }, ...(Intl.supportedValuesOf?.("timeZone") ?? []).map((value) => html("option", { value })));
