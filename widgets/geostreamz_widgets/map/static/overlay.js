// All that canvas.py adds to one view of a map.
import { MapControls } from "./map_controls.js";
import { Layers } from "./layers.js";
import { Marks } from "./marks.js";
import { fill, hits, label, readOutlines, shade, stroke, trace } from "./outlines.js";
import { CanvasPane, View, toLatLng } from "./canvas_pane.js";
import { subscribe, typed } from "../../shared/static/snapshots.js";

// Leaflet has its tiles at 200, vector layers at 400 and markers at 600. So land shows only where tiles do not.
const PANES = { land: 150, occupancy: 385, fences: 390, paths: 430, marks: 440, tracks: 450 };
const SHADE_MS = 500;
const FOLLOW_SLACK = 0.12; // how far from the middle a followed track may get, as a share of the view
const CLOSEST_FIT = 15;
const FRAME_MS = 30;
// More marks than this fade in steps, or a browser on the service's machine would take a core from it.
const MOST_SMOOTH_MARKS = 60;
const COARSE_FRAME_MS = 1200;
const CARD_REACH = 375; // pixels from the left that the card of fields covers when it is on that side

function readTheme(container) {
  const style = getComputedStyle(container);
  const read = (name) => style.getPropertyValue(`--gsz-${name}`).trim();
  const theme = { colors: Array.from({ length: 17 }, (_, number) => read(`color-${number}`)) };
  for (const name of ["land", "shore", "fence", "fenceFill", "fenceText", "halo", "text", "enter", "exit", "dwell", "cross", "accent", "font"]) {
    theme[name] = read(name.replace(/[A-Z]/, (letter) => `-${letter.toLowerCase()}`));
  }
  return theme;
}

export class Overlay {
  layers = new Layers();
  counts = [];
  shadedAt = -Infinity;
  marks = new Marks();
  traced = [];
  pick = null;
  pinned = false;
  onLeft = false;
  drawnAt = 0;
  undo = [];

  constructor(model, map) {
    Object.assign(this, { model, map, container: map.getContainer() });
    this.panes = Object.fromEntries(Object.entries(PANES).map(([name, z]) => [name, new CanvasPane(map, name, z)]));
    this.controls = new MapControls(this.container, (message) => model.send(message), () => this.choose(this.pinned ? null : this.following.pick, null, true));
    this.container.setAttribute("data-lm-suppress-shortcuts", "true");
    this.readOutlines();

    for (const name of ["fences", "background"]) this.listen(model, `change:${name}`, () => this.readOutlines());
    this.listen(model, "change:inactive", () => this.readInactive());
    this.listen(model, "change:fit", () => this.redraw());
    this.listen(map, "move resize viewreset", () => this.redraw({ ground: true }));
    this.listen(map, "zoomanim", (event) => {
      this.zooming = true;
      for (const pane of Object.values(this.panes)) pane.zoomTo(event);
    });
    this.listen(map, "zoomend", () => {
      this.zooming = false;
      this.redraw({ ground: true });
    });
    this.listen(map, "mousemove", ({ containerPoint }) => this.hover(containerPoint));
    this.listen(map, "mouseout", () => this.hover({ x: NaN, y: NaN }));
    this.listen(map, "click", ({ containerPoint }) => this.choose(this.pickAt(containerPoint), containerPoint, true));
    this.listen(map, "movestart", () => (this.panning = true));
    this.listen(map, "moveend", () => {
      this.panning = false;
      this.redraw();
    });
    this.listen(map, "dragstart", () => {
      if (this.following) model.send({ follow: null });
      this.abandoned = this.following?.id; // the kernel may be too busy to hear
    });
    this.container.addEventListener("keydown", ({ key }) => key === "Escape" && this.choose(null));
    for (const type of ["pointerdown", "keydown"]) {
      this.container.addEventListener(type, () => model.send({ touched: true }), { once: true, capture: true });
    }

    const resizing = new ResizeObserver(() => this.container.clientWidth && map.invalidateSize());
    const scrolling = new IntersectionObserver((entries) => {
      this.inSight = entries.at(-1).isIntersecting;
      this.redraw({ ground: true });
    });
    const theming = new MutationObserver(() => this.redraw({ ground: true }));
    resizing.observe(this.container);
    scrolling.observe(this.container);
    theming.observe(document.body, { attributeFilter: ["data-jp-theme-name", "data-jp-theme-light"] });
    this.undo.push(...[resizing, scrolling, theming].map((observer) => () => observer.disconnect()));
    this.undo.push(subscribe(model, this.container, (content, buffers) => this.show(content, buffers)));
  }

  remove() {
    for (const undo of this.undo.splice(0)) undo();
    cancelAnimationFrame(this.request);
    clearTimeout(this.shading);
    clearTimeout(this.fading);
    for (const pane of Object.values(this.panes)) pane.canvas.remove();
    this.controls.remove();
  }

  listen(emitter, events, listener) {
    emitter.on(events, listener);
    this.undo.push(() => emitter.off(events, listener));
  }

  readOutlines() {
    this.fences = readOutlines(this.model.get("fences"));
    this.background = readOutlines(this.model.get("background"));
    this.readInactive();
  }

  readInactive() {
    this.inactive = new Set(typed(Uint32Array, this.model.get("inactive")));
    this.controls.legend.showInactive(this.inactive.size > 0);
    this.redraw({ ground: true });
  }

  show(content, [occupancy, ...buffers]) {
    const now = performance.now();
    this.layers.update(content.layers, buffers, now);
    this.marks.update(content.marks, now);
    const counts = typed(Uint32Array, occupancy);
    this.unshaded ||= counts.length !== this.counts.length || counts.some((count, i) => count !== this.counts[i]);
    [this.counts, this.fullest] = [counts, counts.reduce((most, count) => Math.max(most, count), 0)];
    this.controls.show(content, this.layers.all.map(({ stale }) => stale.length), this.fullest);
    if (this.pick && !this.layers.find(this.pick)) this.choose(null);
    if (content.following?.id !== this.following?.id) this.centred = this.abandoned = undefined;
    [this.details, this.following] = [content.details, content.following];
    this.showDetails();
    this.draw(now);
  }

  follow() {
    const { map, following } = this;
    const [tracks, index] = this.layers.find(following?.pick) ?? [];
    if (!tracks || following.id === this.abandoned || this.zooming || this.panning || !this.inSight) return;
    const [view, [x, y]] = [new View(map), tracks.placeOf(index)];
    const off = Math.max(Math.abs(view.x(x) / view.width - 0.5), Math.abs(view.y(y) / view.height - 0.5));
    if (this.centred && off < FOLLOW_SLACK) return;
    this.centred = true;
    map.panTo(toLatLng(map, x + Math.round(view.middle - x), y), { animate: off < 0.4 });
  }

  pickAt(point) {
    return this.container.classList.contains("gsz-drawing") ? null : this.layers.pickAt(this.panes.fences.context, point);
  }

  hover(point) {
    const pick = this.pickAt(point);
    this.container.classList.toggle("gsz-on-track", Boolean(pick));
    const fences = pick ? [] : hits(this.panes.fences.context, this.traced, point);
    const state = (index) => (this.inactive.has(index) ? " (not active)" : this.counts[index] ? ` (${this.counts[index].toLocaleString("en")} inside)` : "");
    const names = fences.map(({ name, index }) => name + state(index));
    this.controls.showTip([...new Set(names)], point);
    if (!this.pinned) this.choose(pick, point);
  }

  choose(pick, point, pin = false) {
    if (String(pick) !== String(this.pick)) {
      this.model.send({ pick });
      this.redraw();
    }
    Object.assign(this, { pick, pinned: pin && Boolean(pick), onLeft: point?.x > CARD_REACH });
    this.showDetails();
  }

  showDetails() {
    this.controls.showDetails(String(this.details?.pick) === String(this.pick) ? this.details : null, this);
  }

  redraw({ ground = false } = {}) {
    if (ground) this.view = null;
    this.request ||= requestAnimationFrame(() => {
      this.request = 0;
      const now = performance.now();
      if (this.view && now - this.drawnAt < FRAME_MS) this.redraw();
      else this.draw(now);
    });
  }

  draw(now) {
    if (this.zooming || !this.inSight || !this.container.clientWidth || !this.container.clientHeight) return;
    this.drawnAt = now;
    if (this.model.get("fit").extent) this.fit();
    else this.follow();
    if (!this.view) this.drawGround();
    const { view, theme, layers, marks, panes } = this;
    if (this.unshaded && now - this.shadedAt > SHADE_MS) {
      shade(panes.occupancy.begin(view, this.fullest > 0), this.traced, this.counts, this.fullest, theme.fence);
      [this.unshaded, this.shadedAt] = [false, now];
    }
    clearTimeout(this.shading);
    if (this.unshaded) this.shading = setTimeout(() => this.redraw(), SHADE_MS);
    const context = layers.draw(panes, view, theme, now);
    for (const [pick, color] of [[this.following?.pick, theme.accent], [this.pick, theme.text]]) {
      const [tracks, index] = layers.find(pick) ?? [];
      tracks?.encircle(context, index, color);
    }
    marks.draw(panes.marks.begin(view, marks.alive.length > 0), view, theme, now);
    clearTimeout(this.fading);
    if (now < layers.restsAt || (marks.alive.length && marks.alive.length <= MOST_SMOOTH_MARKS)) this.redraw();
    else if (marks.alive.length) this.fading = setTimeout(() => this.redraw(), COARSE_FRAME_MS);
  }

  drawGround() {
    this.map.invalidateSize();
    const [view, theme] = ([this.view, this.theme] = [new View(this.map), readTheme(this.container)]);
    const land = trace(this.background, view);
    fill(this.panes.land.begin(view, land.length > 0), land, theme.land);
    const context = this.panes.fences.begin(view, this.fences.length + land.length > 0);
    this.traced = trace(this.fences, view);
    [this.unshaded, this.shadedAt] = [true, -Infinity];
    stroke(context, land, theme.shore, 1);
    const [active, inactive] = [false, true].map((wanted) => this.traced.filter(({ index }) => this.inactive.has(index) === wanted));
    fill(context, active, theme.fenceFill);
    stroke(context, active, theme.fence, 1.25);
    stroke(context, inactive, theme.fence, 1, [4, 4]);
    label(context, this.traced, theme);
  }

  fit() {
    const { map, model } = this;
    const { extent, zoom } = model.get("fit");
    this.following = null; // fitting ends it, which the next snapshot will say too
    const [west, north, east, south] = extent;
    map.invalidateSize();
    const size = map.getSize();
    const fitting = Math.log2(Math.min((size.x * 0.88) / (east - west), (size.y * 0.88) / (south - north)) / 256);
    const level = zoom ?? Math.max(0, Math.min(Math.floor(fitting * 4) / 4, CLOSEST_FIT));
    map.setView(toLatLng(map, (west + east) / 2, (north + south) / 2), level, { animate: false });
    model.set("fit", {});
    model.save_changes();
  }
}
