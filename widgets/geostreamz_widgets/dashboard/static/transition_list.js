import { html, setChildren } from "../../shared/static/dom.js";
import { subscribe } from "../../shared/static/snapshots.js";

function row([time, kind, track, fence]) {
  return html("li", {},
    html("span", { class: "gsz-quiet" }, time),
    html("span", { class: "gsz-kind", "data-kind": kind }, kind),
    html("span", { title: track }, track),
    html("span", { title: fence }, fence));
}

function render({ model, el }) {
  const list = html("ol", { tabindex: 0, "aria-label": "Latest transitions" });
  el.classList.add("gsz", "gsz-transitions");
  el.append(html("div", { class: "gsz-heading" }, "Latest transitions"), list);
  return subscribe(model, el, ({ rows }) => {
    const none = html("li", { class: "gsz-none gsz-quiet" }, "Tracks that enter or leave a fence are listed here.");
    setChildren(list, rows.length ? rows.map(row) : [none]);
  });
}

export default { render };
