// The curves between source fields and target fields, and the one that follows a drag.
import { setChildren, svg } from "../../../shared/static/dom.js";
import { curve } from "../../../shared/static/graph_layout.js";

const DRAG_PIXELS = 5;

export function linkLayer(board) {
  const [fixed, loose] = [svg("g"), svg("g")];
  const node = svg("svg", { class: "gsz-mapper-links", "aria-hidden": true }, fixed, loose);
  let links = [];

  function point(element, side) {
    const [box, origin] = [element.getBoundingClientRect(), node.getBoundingClientRect()];
    return [box[side] - origin.left, box.top + box.height / 2 - origin.top];
  }
  const wire = (from, to, kind) => svg("path", { d: `M${from}${curve(from, to)}`, class: kind });
  const draw = () => setChildren(fixed, links.map(({ from, to, kind }) => wire(point(from, "right"), point(to, "left"), kind)));
  const resizing = new ResizeObserver(draw);
  resizing.observe(board);

  // Call onDrop with the element under the pointer when a drag from `handle` ends.
  function draggable(handle, onDrop) {
    let start = null;
    handle.onpointerdown = (event) => {
      if (event.button) return;
      start = [event.clientX, event.clientY];
      handle.setPointerCapture(event.pointerId);
    };
    handle.onpointermove = ({ clientX, clientY }) => {
      if (!start || (!loose.firstChild && Math.hypot(clientX - start[0], clientY - start[1]) < DRAG_PIXELS)) return;
      const { left, top } = node.getBoundingClientRect();
      loose.replaceChildren(wire(point(handle, "right"), [clientX - left, clientY - top], "gsz-dragged"));
    };
    handle.onpointerup = ({ clientX, clientY }) => {
      const under = document.elementFromPoint(clientX, clientY);
      handle.dragged = Boolean(loose.firstChild) && !handle.contains(under);
      if (handle.dragged) onDrop(under);
      setTimeout(() => (handle.dragged = false)); // after the click that ends a drag
    };
    handle.onlostpointercapture = () => ((start = null), loose.replaceChildren());
  }
  return { node, draggable, show: (all) => ((links = all), draw()), stop: () => resizing.disconnect() };
}
