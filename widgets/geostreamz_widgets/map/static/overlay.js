// All that canvas.py adds to one view of a map.
import { MapControls } from "./map_controls.js";
import { card } from "./card.js";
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
  opened = null; // {track: pick} or {fence: index}
  charted = null;
  drawnAt = 0;
  undo = [];

  constructor(model, map) {
    Object.assign(this, { model, map, container: map.getContainer() });
    this.panes = Object.fromEntries(Object.entries(PANES).map(([name, z]) => [name, new CanvasPane(map, name, z)]));
    this.controls = new MapControls(this.container, (message) => model.send(message), () => this.open(this.opened ? null : { track: this.following.pick }));
    this.card = card({
      close: () => (this.open(null), this.container.focus({ preventScroll: true })),
      track: (track) => this.open({ track }),
      chart: (field) => ((this.charted = field), this.open(this.opened)),
    });
    this.container.after(this.card.node);
    this.container.setAttribute("data-lm-suppress-shortcuts", "true");
    this.readOutlines();
    model.send({ open: null });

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
    this.listen(map, "click", (event) => this.click(event));
    this.listen(map, "movestart", () => (this.panning = true));
    this.listen(map, "moveend", () => {
      this.panning = false;
      this.redraw();
    });
    this.listen(map, "dragstart", () => {
      if (this.following) model.send({ follow: null });
      this.abandoned = this.following?.id; // the kernel may be too busy to hear
    });
    this.container.addEventListener("keydown", ({ key }) => key === "Escape" && this.open(null));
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
    this.card.node.remove();
  }

  listen(emitter, events, listener) {
    emitter.on(events, listener);
    this.undo.push(() => emitter.off(events, listener));
  }

  readOutlines() {
    const named = (index) => this.fences?.find((part) => part.index === index)?.name;
    const opened = named(this.opened?.fence);
    this.fences = readOutlines(this.model.get("fences"));
    if (opened !== undefined) this.open(opened === named(this.opened.fence) ? this.opened : null);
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
    if (this.opened?.track && !this.layers.find(this.opened.track)) this.open(null);
    if (this.pick && !this.layers.find(this.pick)) this.choose(null);
    if (content.following?.id !== this.following?.id) this.centred = this.abandoned = undefined;
    [this.details, this.following, this.answer] = [content.details, content.following, content.card];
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
    const fences = pick ? [] : hits(this.panes.fences.context, this.traced, point);
    this.container.classList.toggle("gsz-on-track", Boolean(pick));
    const state = (index) => (this.inactive.has(index) ? " (not active)" : this.counts[index] ? ` (${this.counts[index].toLocaleString("en")} inside)` : "");
    this.pointer = { point, pick, names: [...new Set(fences.map(({ name, index }) => name + state(index)))] };
    this.choose(this.opened?.track ?? pick);
  }

  // Of fences that lie on each other, the smallest. In a GeofenceEditor, a click on a fence edits it.
  click({ containerPoint, latlng }) {
    const track = this.pickAt(containerPoint);
    const size = ({ left, right, top, bottom }) => (right - left) * (bottom - top);
    const [fence] = this.container.closest(".gsz-fence-editor") ? [] : hits(this.panes.fences.context, this.traced, containerPoint).sort((a, b) => size(a) - size(b));
    this.open(track ? { track } : fence ? { fence: fence.index } : null);
    if (this.opened) this.map.panInside(latlng, { padding: [50, 50], animate: false });
  }

  open(opened) {
    if (!opened && !this.opened) return;
    this.opened = opened;
    this.model.send({ open: opened, chart: this.charted });
    this.card.node.hidden = !opened;
    this.map.invalidateSize({ pan: false });
    this.choose(opened?.track ?? null);
  }

  choose(pick) {
    if (String(pick) !== String(this.pick)) {
      this.model.send({ pick });
      this.redraw();
    }
    this.pick = pick;
    this.showDetails();
  }

  showDetails() {
    const { opened, answer, pointer } = this;
    const of = (pick) => (pick && String(this.details?.pick) === String(pick) ? this.details : null);
    if (pointer) this.controls.showTip(of(pointer.pick) ? [this.details.title] : pointer.names, pointer.point);
    if (opened) this.card.show(JSON.stringify(answer?.key) === JSON.stringify(opened) ? answer : null, of(opened.track));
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
