// A canvas that covers a Leaflet map, and the arithmetic from the Mercator square to its pixels.
import { html } from "../../shared/static/dom.js";

export const toLatLng = (map, x, y) => map.unproject([x * 256, y * 256], 0);

export class View {
  constructor(map) {
    ({ x: this.width, y: this.height } = map.getSize());
    this.corner = map.containerPointToLayerPoint([0, 0]);
    ({ x: this.left, y: this.top } = this.corner.add(map.getPixelOrigin()));
    this.scale = 256 * 2 ** map.getZoom();
    this.middle = (this.left + this.width / 2) / this.scale;
  }

  // Of the copies of the world side by side, this takes the one nearest to the middle of the view.
  x(x) {
    return (x + Math.round(this.middle - x)) * this.scale - this.left;
  }

  y(y) {
    return y * this.scale - this.top;
  }

  shows(x, y, margin) {
    return x > -margin && y > -margin && x < this.width + margin && y < this.height + margin;
  }
}

export class CanvasPane {
  constructor(map, name, zIndex) {
    this.map = map;
    this.canvas = html("canvas", { class: `gsz-pane-canvas gsz-${name} leaflet-zoom-animated` });
    this.context = this.canvas.getContext("2d");
    const pane = map.getPane(`gsz-${name}`) ?? map.createPane(`gsz-${name}`);
    Object.assign(pane.style, { zIndex, pointerEvents: "none" });
    pane.append(this.canvas);
  }

  // Lay the pane over the view, and return its context, blank and measured in CSS pixels.
  // One that is not `needed` is hidden, which spares the browser from compositing it.
  begin(view, needed = true) {
    const { canvas, context } = this;
    if (!needed && canvas.hidden) return context;
    canvas.hidden = !needed;
    const [width, height] = [view.width, view.height].map((size) => Math.round(size * devicePixelRatio));
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    Object.assign(canvas.style, {
      width: `${view.width}px`,
      height: `${view.height}px`,
      transform: `translate(${view.corner.x}px, ${view.corner.y}px)`,
    });
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.clearRect(0, 0, view.width, view.height);
    this.view = view;
    return context;
  }

  // Stretch what is drawn along with Leaflet's zoom animation.
  zoomTo({ center, zoom }) {
    if (!this.view) return;
    const { left, top, scale, width, height, corner } = this.view;
    const factor = (256 * 2 ** zoom) / scale;
    const middle = this.map.project(center, zoom);
    const x = left * factor - middle.x + width / 2 + corner.x;
    const y = top * factor - middle.y + height / 2 + corner.y;
    this.canvas.style.transform = `translate(${x}px, ${y}px) scale(${factor})`;
  }
}
