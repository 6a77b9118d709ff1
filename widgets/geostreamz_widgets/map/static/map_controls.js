// What lies over the map: its controls, the legend, the name of what is pointed at, and a hint while it is empty.
import { html, setText } from "../../shared/static/dom.js";
import { TrackSearch } from "./track_search.js";
import { Legend } from "./legend.js";

const HINTS = {
  new: "The service has not started.",
  running: "Waiting for positions…",
  paused: "The service is paused.",
  scheduled: "Waiting for the next run…",
  unreachable: "Waiting for the server…",
};

export class MapControls {
  constructor(container, send, showFollowed) {
    const card = (name) => html("div", { class: `gsz gsz-card gsz-${name}` });
    [this.tip, this.hint] = ["tip", "hint"].map(card);
    [this.search, this.legend] = [new TrackSearch(send, showFollowed), new Legend(send)];
    for (const node of [this.search.node, this.legend.node]) {
      for (const type of ["click", "dblclick", "mousedown", "pointerdown", "mousemove", "wheel", "keydown"]) {
        node.addEventListener(type, (event) => event.stopPropagation()); // or Leaflet would take it
      }
    }
    this.all = [this.search.node, this.legend.node, this.tip, this.hint];
    container.append(...this.all);
    if (container.closest(".gsz-fence-editor")) this.legend.node.open = false; // or it would lie over the handles
  }

  show(content, stale, fullest) {
    const { layers, status } = content;
    this.search.show(content);
    this.legend.show(content, stale, fullest);
    const empty = status && !layers.some(({ groups }) => groups.length);
    setText(this.hint, empty ? (HINTS[status] ?? "The run has ended. Start it again to see positions.") : "");
  }

  showTip(names, { x, y }) {
    setText(this.tip, names.slice(0, 5).join(", ") + (names.length > 5 ? ", …" : ""));
    Object.assign(this.tip.style, { left: `${x + 12}px`, top: `${y + 14}px` });
  }

  remove() {
    for (const card of this.all) card.remove();
  }
}
