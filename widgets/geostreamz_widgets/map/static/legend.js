// What the colours, sizes and marks on a map mean, and a switch for each layer if there are several.
import { html, setChildren, setText } from "../../shared/static/dom.js";
import { SHADES } from "./outlines.js";

const FIRST_CHOSEN = 17;

function swatch({ color, radius }, chosen) {
  const dot = html("i");
  if (radius) Object.assign(dot.style, { width: `${2 * radius}px`, height: `${2 * radius}px` });
  else if (color === null) dot.hidden = true;
  else dot.style.backgroundColor = chosen[color - FIRST_CHOSEN] ?? `var(--gsz-color-${color})`;
  return html("span", { class: "gsz-swatch" }, dot);
}

const row = (symbol, text) => html("div", { class: "gsz-entry", title: text }, symbol, html("span", {}, text));

export class Legend {
  sections = new Map();

  constructor(send) {
    this.send = send;
    [this.body, this.foot] = [html("div"), html("div", { class: "gsz-section", hidden: "" })];
    this.inactive = html("div", { class: "gsz-section", hidden: "" }, row(html("span", { class: "gsz-swatch gsz-inactive" }, html("i")), "fence not active"));
    this.node = html("details", { class: "gsz gsz-card gsz-legend", open: "", hidden: "" }, html("summary", {}, "Legend"), this.body, this.foot, this.inactive);
  }

  showInactive(any) {
    this.inactive.hidden = !any;
    this.hideIfEmpty();
  }

  hideIfEmpty() {
    this.node.hidden = [...this.body.children, this.foot, this.inactive].every((node) => node.hidden);
  }

  show({ layers, marking }, stale, fullest) {
    const keys = layers.map(({ key }) => JSON.stringify(key));
    // A switch is made once, so that it keeps the focus and a click as its layer changes.
    if (String(keys) !== String([...this.sections.keys()])) {
      this.sections = new Map(layers.map((layer, i) => [keys[i], this.section(layer)]));
      this.body.replaceChildren(...[...this.sections.values()].map(({ node }) => node));
    }
    layers.forEach((layer, i) => {
      const section = this.sections.get(keys[i]);
      const rows = layer.legends.flatMap(([title, entries]) =>
        [html("b", { title }, title), ...entries.map((entry) => row(swatch(entry, layer.chosen), entry.text))]);
      if (stale[i]) rows.push(row(html("span", { class: "gsz-swatch gsz-stale" }, html("i")), layer.silence));
      rows.push(...[...(layer.window ? [layer.window] : []), ...layer.hidden].map((text) => html("div", { class: "gsz-quiet gsz-not-shown" }, text)));
      setChildren(section.rows, rows);
      setText(section.count, layer.visible ? layer.groups.reduce((sum, [, count]) => sum + count, 0).toLocaleString("en") : "");
      section.dot.hidden = layer.legends.some(([, [entry]]) => entry && "color" in entry);
      if (section.visible !== layer.visible) section.box.checked = section.visible = layer.visible;
      section.head.hidden = layers.length < 2 && layer.visible;
      section.node.hidden = section.head.hidden && !rows.length;
    });
    const shades = SHADES.map((opacity) => html("i", { style: `opacity: ${opacity + 0.12}` }));
    const kinds = marking.map((kind) => html("span", { class: "gsz-kind", "data-kind": kind }, kind));
    setChildren(this.foot, [
      ...(fullest ? [html("b", {}, "Inside a fence"), html("div", { class: "gsz-shades" }, ...(fullest > 1 ? ["1", ...shades] : [shades[0]]), fullest.toLocaleString("en"))] : []),
      ...(marking.length ? [html("div", { class: "gsz-kinds" }, ...kinds)] : []),
    ]);
    this.foot.hidden = !this.foot.children.length;
    this.hideIfEmpty();
  }

  section({ key, name, color }) {
    const box = html("input", { type: "checkbox", "aria-label": `Show ${name}` });
    box.onchange = () => this.send({ layer: key, visible: box.checked });
    const [dot, count, rows] = [swatch({ color }, []), html("span", { class: "gsz-quiet" }), html("div")];
    const head = html("label", { class: "gsz-entry", title: name }, box, dot, html("b", {}, name), count);
    return { node: html("div", { class: "gsz-section" }, head, rows), head, box, dot, count, rows };
  }
}
