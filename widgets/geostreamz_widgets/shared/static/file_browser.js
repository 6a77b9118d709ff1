// A Browse button for a box that takes a path, and the list of the kernel's files that it opens.
import { html, setText } from "./dom.js";
import { button, newId } from "./inputs.js";

// Returns {button, node}. A choice is put in `input`, and `onChoose` hears of it. With `saving`, a folder keeps the file's name.
export function fileBrowser(model, input, onChoose = () => {}, { saving = false } = {}) {
  const id = newId();
  let listing = null;
  const title = html("span", { class: "gsz-quiet gsz-grow" });
  const list = html("div", { class: "gsz-files" });
  const own = button("This folder", () => choose(listing.folder + (saving ? input.value.split("/").at(-1) : "") || "."));
  const node = html("div", { class: "gsz-file-browser", role: "group", "aria-label": "Files", hidden: "" }, html("div", {}, title, own), list);
  const toggle = button("Browse…", () => (node.hidden ? ask(input.value) : close()), { "aria-expanded": false });

  function ask(path) {
    model.off("msg:custom", receive);
    model.on("msg:custom", receive);
    model.send({ browse: path, from: id });
  }

  function close() {
    node.hidden = true;
    toggle.setAttribute("aria-expanded", false);
    input.focus();
  }

  function choose(path) {
    input.value = path;
    close();
    onChoose();
  }

  function receive(content) {
    if (content.to !== id) return;
    model.off("msg:custom", receive);
    listing = content.listing;
    const entry = (path) => button(path.slice(listing.folder.length), () => (path.endsWith("/") ? ask(path) : choose(path)));
    list.replaceChildren(...[listing.above, ...listing.paths].map(entry));
    setText(title, listing.title + (listing.isCut ? " (only some are listed)" : ""));
    node.hidden = false;
    toggle.setAttribute("aria-expanded", true);
    list.firstChild.focus();
  }

  node.onkeydown = (event) => {
    const sibling = { ArrowUp: "previous", ArrowDown: "next" }[event.key];
    if (!sibling && event.key !== "Escape") return;
    event.preventDefault();
    event.stopPropagation();
    if (sibling) event.target[`${sibling}ElementSibling`]?.focus();
    else close();
  };
  return { button: toggle, node };
}
