// What lies over the map: the legend, the fields of a track, the name of a fence, and a hint while it is empty.
import { html, setChildren, setText } from "./dom.js";

const HINTS = {
  new: "The service has not started.",
  running: "Waiting for positions…",
  paused: "The service is paused.",
};

export class Cards {
  constructor(container) {
    const card = (name) => html("div", { class: `gsz gsz-card gsz-${name}` });
    [this.legend, this.details, this.tip, this.hint] = this.all = ["legend", "details", "tip", "hint"].map(card);
    for (const type of ["click", "dblclick", "mousedown", "pointerdown", "mousemove", "wheel"]) {
      this.details.addEventListener(type, (event) => event.stopPropagation()); // or Leaflet would take it
    }
    container.append(...this.all);
  }

  show({ color, legend, marking, layers, status }) {
    const entries = legend.map(([number, name]) =>
      html("div", {}, html("i", { style: `background: var(--gsz-color-${number})` }), name));
    const kinds = ["enter", "exit"].map((kind) => html("span", { class: "gsz-kind", "data-kind": kind }, kind));
    setChildren(this.legend, [
      ...(entries.length ? [html("b", {}, color), ...entries] : []),
      ...(marking ? [html("div", { class: "gsz-kinds" }, ...kinds)] : []),
    ]);
    setText(this.hint, layers.length ? "" : (HINTS[status] ?? "The run has ended. Start it again to see positions."));
  }

  showDetails(details, { pinned, onLeft }) {
    this.details.classList.toggle("gsz-pinned", pinned);
    this.details.classList.toggle("gsz-on-left", onLeft);
    if (!details) return this.details.replaceChildren();
    const fields = details.fields.flatMap(([name, value]) => [html("span", { class: "gsz-quiet" }, name), html("span", {}, value)]);
    setChildren(this.details, [html("b", {}, details.title), html("div", { class: "gsz-fields" }, ...fields)]);
  }

  showTip(names, { x, y }) {
    setText(this.tip, names.slice(0, 5).join(", ") + (names.length > 5 ? ", …" : ""));
    Object.assign(this.tip.style, { left: `${x + 12}px`, top: `${y + 14}px` });
  }

  remove() {
    for (const card of this.all) card.remove();
  }
}
