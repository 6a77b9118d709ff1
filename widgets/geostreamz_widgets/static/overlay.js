// All that canvas.py adds to one view of a map.
import { Cards } from "./cards.js";
import { Marks } from "./marks.js";
import { fill, label, namesAt, readOutlines, stroke, trace } from "./outlines.js";
import { Sheet, View, toLatLng } from "./sheet.js";
import { subscribe } from "./snapshots.js";
import { Tracks } from "./tracks.js";

// Leaflet has its tiles at 200, vector layers at 400 and markers at 600. So land shows only where tiles do not.
const SHEETS = { land: 150, fences: 390, marks: 440, tracks: 450 };
const CLOSEST_FIT = 15;
const FRAME_MS = 30;
const CARD_REACH = 375; // pixels from the left that the card of fields covers when it is on that side

function readTheme(container) {
  const style = getComputedStyle(container);
  const read = (name) => style.getPropertyValue(`--gsz-${name}`).trim();
  const theme = { colors: Array.from({ length: 17 }, (_, number) => read(`color-${number}`)) };
  for (const name of ["land", "shore", "fence", "fenceFill", "fenceText", "halo", "text", "enter", "exit", "font"]) {
    theme[name] = read(name.replace(/[A-Z]/, (letter) => `-${letter.toLowerCase()}`));
  }
  return theme;
}

export class Overlay {
  tracks = new Tracks();
  marks = new Marks();
  traced = [];
  pick = null;
  pinned = false;
  onLeft = false;
  drawnAt = 0;
  undo = [];

  constructor(model, map) {
    Object.assign(this, { model, map, container: map.getContainer() });
    this.sheets = Object.fromEntries(Object.entries(SHEETS).map(([name, z]) => [name, new Sheet(map, name, z)]));
    this.cards = new Cards(this.container);
    this.readOutlines();

    for (const name of ["fences", "background"]) this.listen(model, `change:${name}`, () => this.readOutlines());
    this.listen(model, "change:fit", () => this.redraw());
    this.listen(map, "move resize viewreset", () => this.redraw({ ground: true }));
    this.listen(map, "zoomanim", (event) => {
      this.zooming = true;
      for (const sheet of Object.values(this.sheets)) sheet.zoomTo(event);
    });
    this.listen(map, "zoomend", () => {
      this.zooming = false;
      this.redraw({ ground: true });
    });
    this.listen(map, "mousemove", ({ containerPoint }) => this.hover(containerPoint));
    this.listen(map, "mouseout", () => this.hover({ x: NaN, y: NaN }));
    this.listen(map, "click", ({ containerPoint }) => this.choose(this.tracks.pickAt(containerPoint), containerPoint, true));
    this.container.addEventListener("pointerdown", () => model.send({ touched: true }), { once: true });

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
    for (const sheet of Object.values(this.sheets)) sheet.canvas.remove();
    this.cards.remove();
  }

  listen(emitter, events, listener) {
    emitter.on(events, listener);
    this.undo.push(() => emitter.off(events, listener));
  }

  readOutlines() {
    this.fences = readOutlines(this.model.get("fences"));
    this.background = readOutlines(this.model.get("background"));
    this.redraw({ ground: true });
  }

  show(content, buffers) {
    const now = performance.now();
    this.tracks.update(content.layers, buffers, now);
    this.marks.update(content.marks, now);
    this.cards.show(content);
    if (this.pick && this.tracks.indexOf(this.pick) < 0) this.choose(null);
    this.details = content.details;
    this.showDetails();
    this.draw(now);
  }

  hover(point) {
    const pick = this.tracks.pickAt(point);
    this.container.classList.toggle("gsz-on-track", Boolean(pick));
    this.cards.showTip(pick ? [] : namesAt(this.sheets.fences.context, this.traced, point), point);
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
    this.cards.showDetails(String(this.details?.pick) === String(this.pick) ? this.details : null, this);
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
    this.fit();
    if (!this.view) this.drawGround();
    const { view, theme, tracks, marks } = this;
    const context = this.sheets.tracks.begin(view);
    tracks.draw(context, view, theme, now);
    if (this.pick) tracks.encircle(context, this.pick, theme);
    marks.draw(this.sheets.marks.begin(view), view, theme, now);
    if (marks.alive.length || now < tracks.restsAt) this.redraw();
  }

  drawGround() {
    this.map.invalidateSize();
    const [view, theme] = ([this.view, this.theme] = [new View(this.map), readTheme(this.container)]);
    const land = trace(this.background, view);
    fill(this.sheets.land.begin(view), land, theme.land);
    const context = this.sheets.fences.begin(view);
    this.traced = trace(this.fences, view);
    stroke(context, land, theme.shore, 1);
    fill(context, this.traced, theme.fenceFill);
    stroke(context, this.traced, theme.fence, 1.25);
    label(context, this.traced, theme);
  }

  fit() {
    const { map, model } = this;
    const { extent, zoom } = model.get("fit");
    if (!extent) return;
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
