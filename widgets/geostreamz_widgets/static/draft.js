// The browser's end of draft_panel.py, and the controls that edit a draft.
import { html, setText } from "./dom.js";
import { subscribe } from "./snapshots.js";

const TYPING_PAUSE_MS = 150;

export const newId = () => Math.random().toString(36).slice(2);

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
  if (select.signature !== signature) select.replaceChildren(...choices.map(([each, text]) => html("option", { value: each }, text)));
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

// Keeps a draft in step with the kernel. `build` makes the controls of a new draft; `show` annotates them.
export function draftLink(model, root, { build, show }) {
  const author = newId();
  let timer = 0;
  const note = html("span", { class: "gsz-quiet", role: "status" });
  const refusal = html("div", { class: "gsz-error", role: "alert" });
  const apply = button("Apply", () => link.send({ apply: true }), { class: "gsz-primary", hidden: "" });

  function flush() {
    if (!timer) return;
    clearTimeout(timer);
    timer = 0;
    model.send({ draft: link.draft, generation: link.content.generation, author });
  }

  const link = {
    draft: null,
    content: null,
    parts: { note, refusal, apply },
    edited({ typing = false } = {}) {
      clearTimeout(timer);
      timer = setTimeout(flush, TYPING_PAUSE_MS);
      if (!typing) flush();
    },
    // After a change that adds, removes or moves controls.
    rebuild(key) {
      keepingFocus(root, () => (build(), show(link.content)), key);
    },
    send(message) {
      flush();
      model.send(message);
    },
    start() {
      const stop = subscribe(model, root, (content) => {
        const old = link.content;
        link.content = content;
        root.inert = false;
        if (old?.generation !== content.generation || (content.author && content.author !== author && old.revision !== content.revision)) {
          clearTimeout(timer);
          timer = 0;
          link.draft = structuredClone(content.draft);
          link.rebuild();
        } else show(content);
        apply.hidden = !content.canApply;
        apply.disabled = !content.valid;
        setText(note, content.applying ? "Applying…" : content.note);
        setText(refusal, content.refusal);
      });
      return () => (flush(), stop());
    },
  };
  root.inert = true; // until there is a draft to edit
  root.addEventListener("focusout", flush);
  return link;
}
