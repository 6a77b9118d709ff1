// The buttons on each link of the Designer's graph: one inserts a step, and one cuts it.
import { html } from "../../shared/static/dom.js";

const [WIDTH, HEIGHT] = [40, 19];
const SHARES = [0.5, 0.4, 0.6, 0.3, 0.7, 0.2, 0.8];

export const linkText = (name, port) => (port ? `${name}.${port}` : name);

// Returns a pair of buttons for each link, on it where there is room. No two pairs overlap, and none is under a box.
export function linkButtons(links, layout, keyOf) {
  const taken = [...layout.boxes.values()].map(({ x, y, width, height }) => [x + width / 2, y + height / 2, width + 12, height]);
  const isFree = ({ x, y }) => taken.every(([left, top, width, height]) => Math.abs(x - left) >= (WIDTH + width) / 2 || Math.abs(y - top) >= (HEIGHT + height) / 2);
  return links.map((link, number) => {
    const spot = SHARES.map((share) => layout.middle(link, share)).find(isFree) ?? layout.middle(link);
    while (!isFree(spot)) spot.y += 4;
    taken.push([spot.x, spot.y, WIDTH, HEIGHT]);
    const from = linkText(link.source, link.outlet);
    const about = JSON.stringify({ key: keyOf(link.target), port: link.inlet, link: from });
    const sign = (text, name, label) => html("button", { type: "button", class: `gsz-${name}`, tabindex: -1, title: label, "aria-label": label, [`data-${name}`]: about }, text);
    return html("div", { class: "gsz-link-buttons", style: `left:${spot.x}px;top:${spot.y}px`, "data-number": number },
      sign("+", "insert", `Insert a step between ${from} and ${link.target}`), sign("×", "cut", `Disconnect ${from} from ${link.target}`));
  });
}
