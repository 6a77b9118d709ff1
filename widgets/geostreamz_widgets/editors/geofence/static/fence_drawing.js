// Draws a new fence, and puts handles on the selected one, with the Geoman that ipyleaflet brings.
// GeomanDrawControl is passed by: it rounds every vertex, forgets rectangles and misreports a resized circle.

const STYLE = { className: "gsz-edited", weight: 2, fillOpacity: 0.12 };
const GUIDE = { className: "gsz-edited", weight: 2, dashArray: "5 5" };
const MOST_HANDLES = 60; // of a large fence, those nearest to the pointer
const NUDGES = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const deep = (nested, change) => (Array.isArray(nested) ? nested.map((item) => deep(item, change)) : change(nested));

function shapeOf(layer) {
  if (layer.getRadius) {
    const { lng, lat } = layer.getLatLng().wrap();
    return { circle: [lng, lat, Math.round(layer.getRadius() * 100) / 100] };
  }
  const rings = layer.getLatLngs();
  return { polygons: deep(Array.isArray(rings[0][0]) ? rings : [rings], ({ lng, lat }) => [lng, lat]) };
}

export class Drawing {
  tool = null;
  selected = null;

  // `tell` has drawn(shape), reshaped(key, shape), clicked(place) and tool(name).
  constructor(map, tell) {
    Object.assign(this, { map, tell, ended: new AbortController() });
    this.events = {
      "pm:create": ({ layer }) => {
        if (!this.tool) return;
        layer.remove();
        this.finish(shapeOf(layer));
      },
      click: ({ latlng }) => this.tool || this.finishing || tell.clicked([latlng.wrap().lng, latlng.lat]),
    };
    map.on(this.events);
    const options = { capture: true, signal: this.ended.signal };
    map.getContainer().addEventListener("pointerdown", () => (this.held = true), options);
    for (const type of ["pointerup", "pointercancel"]) document.addEventListener(type, () => this.held && setTimeout(() => this.release()), options);
  }

  remove() {
    this.use(null);
    this.show(null);
    this.ended.abort();
    this.map.off(this.events);
  }

  // Begin a "Polygon", "Rectangle" or "Circle", or give up with null.
  use(tool) {
    if (this.tool) this.map.pm.disableDraw();
    this.tool = tool;
    this.map.getContainer().classList.toggle("gsz-drawing", Boolean(tool));
    const options = { snappable: false, tooltips: false, allowSelfIntersection: false, finishOnEnter: false };
    if (tool) this.map.pm.enableDraw(tool, { ...options, pathOptions: STYLE, templineStyle: GUIDE, hintlineStyle: GUIDE });
    this.tell.tool(tool);
    this.show(this.selected);
  }

  // For the keyboard: close the polygon so far, or else put a shape in the middle of the view.
  complete() {
    const { map, tool } = this;
    const corners = (tool === "Polygon" && map.pm.Draw.Polygon._layer?.getLatLngs()) || [];
    if (corners.length > 2) return this.finish(shapeOf(L.polygon(corners)));
    const at = (x, y) => map.containerPointToLatLng(map.getSize().divideBy(2).add([x, y]));
    if (tool === "Circle") return this.finish(shapeOf(L.circle(at(0, 0), { radius: map.distance(at(0, 0), at(60, 0)) })));
    const inset = tool === "Polygon" ? 30 : 0;
    this.finish(shapeOf(L.polygon([at(-60, 50), at(inset - 60, -50), at(60 - inset, -50), at(60, 50)])));
  }

  finish(shape) {
    this.finishing = true; // the click that ends a shape selects nothing
    this.selected = null;
    setTimeout(() => (this.finishing = false));
    this.use(null);
    this.tell.drawn(shape);
  }

  // Nothing is sent or replaced in the middle of a drag.
  release() {
    this.held = false;
    if (this.edited && this.layer) this.tell.reshaped(this.shownKey, shapeOf(this.layer));
    else if (this.waiting) this.show(this.selected);
    this.edited = this.waiting = false;
  }

  changed() {
    this.edited = true;
    this.shown = null; // whatever the kernel answers is laid out afresh
    if (!this.held) this.release();
  }

  bringIntoView({ bounds: [west, south, east, north], polygons }) {
    const box = L.latLngBounds([south, west], [north, east]);
    const small = this.map.getBoundsZoom(box) - this.map.getZoom() > (polygons?.flat(2).length > 12 ? 1 : 4); // handles need room
    if (small || !this.map.getBounds().contains(box)) this.map.fitBounds(box.pad(0.6), { maxZoom: 17, animate: false });
  }

  show(selected) {
    this.selected = selected;
    const wanted = this.tool || selected?.shape.fixed ? null : selected;
    if (JSON.stringify(wanted) === this.shown) return;
    if (this.held && this.layer && !this.tool) return void (this.waiting = true);
    const focused = this.grip?.getElement() === document.activeElement;
    this.layer?.pm.disable();
    for (const drawn of [this.layer, this.grip]) drawn?.remove();
    Object.assign(this, { layer: null, grip: null, shown: JSON.stringify(wanted), shownKey: wanted?.key });
    if (!wanted) return;
    const { circle, polygons, rectangle, bounds } = wanted.shape;
    const turns = 360 * Math.round((this.map.getCenter().lng - (circle?.[0] ?? (bounds[0] + bounds[2]) / 2)) / 360);
    const place = ([x, y]) => L.latLng(y, x + turns);
    const parts = polygons?.map((rings) => rings.map((ring) => ring.map(place)));
    if (circle) this.layer = L.circle(place(circle), { ...STYLE, radius: circle[2] });
    else if (rectangle) this.layer = L.rectangle(L.latLngBounds(parts[0][0]), STYLE);
    else this.layer = L.polygon(parts.length > 1 ? parts : parts[0], STYLE);
    const many = parts?.flat(2).length > MOST_HANDLES;
    this.layer.addTo(this.map).on("pm:edit", () => this.changed());
    this.layer.pm.enable({ snappable: false, limitMarkersToCount: many ? MOST_HANDLES : -1, removeLayerBelowMinVertexCount: false });
    this.addGrip();
    if (focused) this.grip.getElement().focus({ preventScroll: true });
  }

  // A handle that moves the whole fence, so that dragging elsewhere still pans the map.
  addGrip() {
    const { map, layer } = this;
    let at = layer.getLatLng?.() ?? layer.getBounds().getCenter();
    const icon = L.divIcon({ className: "gsz-grip", iconSize: [22, 22] });
    const title = "Move the fence: drag, or use the arrow keys";
    const grip = (this.grip = L.marker(at, { icon, title, draggable: true, pmIgnore: true, zIndexOffset: 1000 }).addTo(map));
    const moveTo = (to) => {
      layer.pm.disable();
      const shift = map.project(to).subtract(map.project(at));
      if (layer.getRadius) layer.setLatLng(to);
      else layer.setLatLngs(deep(layer.getLatLngs(), (vertex) => map.unproject(map.project(vertex).add(shift))));
      at = to;
    };
    grip.on("drag", () => moveTo(grip.getLatLng())).on("dragend", () => this.changed());
    const element = grip.getElement();
    element.setAttribute("aria-label", title);
    element.onkeydown = (event) => {
      if (!NUDGES[event.key]) return;
      event.preventDefault();
      event.stopPropagation();
      moveTo(map.unproject(map.project(at).add(L.point(NUDGES[event.key]).multiplyBy(event.shiftKey ? 1 : 10))));
      grip.setLatLng(at);
    };
    element.onkeyup = (event) => NUDGES[event.key] && this.changed();
  }
}
