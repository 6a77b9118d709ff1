// Pieces that several widgets share. Their styles are in parts.css.
import { html, setChildren, setText } from "./dom.js";
import { button } from "./inputs.js";

// A table of {columns, rows, numeric}, as texts.as_table gives it. Returns {node, show}.
export function table(label, whenEmpty) {
  const [head, body] = [html("thead"), html("tbody")];
  const empty = html("div", { class: "gsz-empty" }, whenEmpty);
  const grid = html("table", { class: "gsz-table", "aria-label": label }, head, body);
  const node = html("div", { class: "gsz-scroll", tabindex: 0 }, grid, empty);
  function show({ columns = [], rows = [], numeric = [] } = {}) {
    const cell = (tag) => (text, i) => html(tag, { class: numeric[i] ? "gsz-number" : "", title: text }, text);
    setChildren(head, [html("tr", {}, ...columns.map(cell("th")))]);
    setChildren(body, rows.map((row) => html("tr", {}, ...row.map(cell("td")))));
    [grid.hidden, empty.hidden] = [!rows.length, rows.length > 0];
  }
  show();
  return { node, show };
}

// Tabs over {title: node}. Returns {node, choose, rename, offer}; `onChoose` hears the title that is on show.
export function tabs(panes, onChoose = () => {}) {
  const titles = Object.keys(panes);
  const buttons = titles.map((title) => html("button", { role: "tab", type: "button" }, title));
  const bodies = titles.map((title) => html("div", { role: "tabpanel", "aria-label": title }, panes[title]));
  function choose(title) {
    titles.forEach((candidate, i) => {
      buttons[i].setAttribute("aria-selected", candidate === title);
      buttons[i].tabIndex = candidate === title ? 0 : -1;
      bodies[i].hidden = candidate !== title;
    });
    onChoose(title);
  }
  buttons.forEach((tab, i) => {
    tab.onclick = () => choose(titles[i]);
    tab.onkeydown = (event) => {
      const step = { ArrowLeft: titles.length - 1, ArrowRight: 1 }[event.key];
      if (!step) return;
      const following = titles.map((_, turn) => buttons[(i + step * (turn + 1)) % titles.length]);
      const next = following.find((candidate) => !candidate.hidden);
      next.focus();
      next.click();
    };
  });
  choose(titles[0]);
  const node = html("div", {}, html("div", { class: "gsz-tabs", role: "tablist" }, ...buttons), ...bodies);
  function offer(title, isOffered) {
    const i = titles.indexOf(title);
    buttons[i].hidden = !isOffered;
    if (!isOffered && !bodies[i].hidden) choose(titles[0]);
  }
  return { node, choose, offer, rename: (title, text) => setText(buttons[titles.indexOf(title)], text) };
}

// Code with a button that copies it. Returns {node, show}.
export function code(label) {
  const text = html("pre", { tabindex: 0, "aria-label": label });
  const copy = html("button", { type: "button" }, "Copy");
  copy.onclick = async () => {
    // A page that is not served over HTTPS or from this machine has no clipboard to write to.
    getSelection().selectAllChildren(text);
    const copied = await navigator.clipboard?.writeText(text.textContent).then(() => true, () => false);
    setText(copy, copied ? "Copied" : "Press Ctrl+C");
    setTimeout(() => setText(copy, "Copy"), 1500);
  };
  return { node: html("div", { class: "gsz-code" }, text, copy), show: (source) => setText(text, source) };
}

// The offer of a draft from draft_files.py. `answer` hears "restore" or "decline". Returns {node, show(when)}.
export function draftOffer(what, answer) {
  const text = html("span", { class: "gsz-grow" });
  const node = html("div", { class: "gsz-bar gsz-offer", role: "status", hidden: "" }, text,
    button("Restore it", () => answer("restore"), { class: "gsz-primary" }), button("Discard it", () => answer("decline")));
  return { node, show: (when) => ((node.hidden = !when), setText(text, `There is a draft of ${what} that were never saved, from ${when}.`)) };
}

// Keep JupyterLab's one-letter shortcuts, such as "d, d" for deleting the cell, away from keys typed in a widget.
export function ownKeys(node) {
  node.setAttribute("data-lm-suppress-shortcuts", "true");
  // JupyterLab cancels Enter in any box inside a cell, which then neither commits, submits nor breaks a line.
  node.addEventListener("beforeinput", (event) => event.inputType === "insertLineBreak" && event.stopPropagation(), true);
  return node;
}
