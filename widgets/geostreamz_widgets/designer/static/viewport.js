// The window on the Designer's graph. It zooms, pans and fits, and its corner resizes it.
import { html, setText } from "../../shared/static/dom.js";
import { button } from "../../shared/static/inputs.js";

const [LEAST, MOST, STEP] = [0.2, 2, 1.25];
const [LOWEST, TALLEST] = [140, 380]; // pixels, until the user resizes it
const READABLE = 0.6;

// Returns {node, tools, scale(), resize(width, height, isDragged), fitReadably(), reveal(box)}.
export function viewport(sheet) {
  const stage = html("div", { class: "gsz-graph-stage" }, sheet);
  const node = html("div", { class: "gsz-graph-scroll" }, stage);
  const share = button("100%", () => zoomTo(1), { "aria-label": "Actual size" });
  let [scale, size, ownHeight, grabbed] = [1, [0, 0], "", null];
  const isResized = () => node.style.height !== ownHeight;

  function lay() {
    sheet.style.cssText = `width:${size[0]}px;height:${size[1]}px;transform:scale(${scale})`;
    stage.style.cssText = `width:${size[0] * scale}px;height:${size[1] * scale}px`;
    setText(share, `${Math.round(scale * 100)}%`);
  }

  function growToFit() {
    if (!isResized()) ownHeight = node.style.height = `${Math.round(Math.min(Math.max(size[1] * scale + 14, LOWEST), TALLEST))}px`;
  }

  // The point at `x`, `y` of the window stays where it is.
  function zoomTo(wanted, x = node.clientWidth / 2, y = node.clientHeight / 2) {
    const [left, top] = [(node.scrollLeft + x) / scale, (node.scrollTop + y) / scale];
    scale = Math.min(Math.max(wanted, LEAST), MOST);
    lay();
    node.scrollTo(left * scale - x, top * scale - y);
  }

  function fit(least = LEAST) {
    if (!node.offsetWidth) return false;
    zoomTo(Math.max(least, Math.min(1, (node.offsetWidth - 14) / size[0], ((isResized() ? node.offsetHeight : TALLEST) - 14) / size[1])));
    growToFit();
    node.scrollTo(0, 0);
    return true;
  }

  node.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const { left, top } = node.getBoundingClientRect();
    zoomTo(scale * STEP ** -Math.max(-1, Math.min(1, event.deltaY / 50)), event.clientX - left, event.clientY - top);
  }, { passive: false });
  stage.onpointerdown = (event) => {
    if (event.button || event.target.closest("button")) return;
    grabbed = [node.scrollLeft + event.clientX, node.scrollTop + event.clientY];
    stage.setPointerCapture(event.pointerId);
  };
  stage.onpointermove = (event) => grabbed && node.scrollTo(grabbed[0] - event.clientX, grabbed[1] - event.clientY);
  stage.onlostpointercapture = () => (grabbed = null);

  return {
    node,
    tools: [button("−", () => zoomTo(scale / STEP), { "aria-label": "Zoom out" }), share, button("+", () => zoomTo(scale * STEP), { "aria-label": "Zoom in" }), button("Fit", () => fit())],
    scale: () => scale,
    resize: (width, height, isDragged) => ((size = [width, height]), lay(), isDragged || growToFit()),
    fitReadably: () => fit(READABLE),
    reveal({ x, y, width, height }) {
      const within = (now, start, length, room) => Math.min(Math.max(now, (start + length + 18) * scale - room), (start - 18) * scale);
      node.scrollTo(within(node.scrollLeft, x, width, node.clientWidth), within(node.scrollTop, y, height, node.clientHeight));
    },
  };
}
