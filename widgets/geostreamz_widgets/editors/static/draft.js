// The browser's end of draft_panel.py.
import { html, setText } from "../../shared/static/dom.js";
import { button, keepingFocus, newId } from "../../shared/static/inputs.js";
import { subscribe } from "../../shared/static/snapshots.js";

const TYPING_PAUSE_MS = 150;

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
        apply.disabled = !content.valid || content.silent;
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
