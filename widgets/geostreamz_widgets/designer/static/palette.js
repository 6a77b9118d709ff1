// The list of types to add, in families, with a search box when it is long.
import { html } from "../../shared/static/dom.js";
import { described } from "./form.js";

const FEW = 12;

// Returns {node, show(offers)}.
export function palette(kind, onChoose) {
  const search = html("input", { type: "search", placeholder: `Find a type of ${kind}`, "aria-label": `Find a type of ${kind}` });
  const list = html("div", { class: "gsz-offers" });
  const node = html("div", { class: "gsz-palette gsz-drawer", role: "group", "aria-label": `Types of ${kind}`, hidden: "" }, list);
  let offers = null;

  function draw() {
    const words = search.value.toLowerCase().split(/[\s_]+/);
    const has = (text) => words.every((word) => text.toLowerCase().includes(word));
    const rank = ({ type }) => (type === words.join("_") ? 0 : has(type) ? 1 : 2);
    const found = offers.filter(({ type, family, summary }) => has(`${type} ${family} ${summary}`));
    if (search.value) found.sort((a, b) => rank(a) - rank(b));
    const nodes = found.flatMap(({ type, family, summary, usable }, i) => [
      ...(family && !search.value && family !== found[i - 1]?.family ? [html("div", { class: "gsz-heading" }, family)] : []),
      html("button", { type: "button", value: type, "aria-label": `${type} ${kind}`, title: summary.replaceAll("`", ""), ...(!usable && { disabled: "" }) },
        html("b", {}, type), html("span", { class: "gsz-help" }, ...described(summary))),
    ]);
    list.scrollTop = 0;
    list.replaceChildren(...(found.length ? nodes : [html("div", { class: "gsz-quiet" }, "No type matches.")]));
  }
  search.oninput = draw;
  search.onkeydown = (event) => {
    if (event.key !== "Enter" || !search.value) return;
    event.preventDefault(); // or it would press the button that gets the focus next
    list.querySelector("button:enabled")?.click();
  };
  list.onclick = ({ target }) => {
    const type = target.closest("button:enabled")?.value;
    if (!type) return;
    onChoose(type);
    search.value = "";
    draw();
  };
  function show(now) {
    if (offers) return;
    offers = now;
    if (offers.length > FEW) node.prepend(search);
    draw();
  }
  return { node, show };
}
