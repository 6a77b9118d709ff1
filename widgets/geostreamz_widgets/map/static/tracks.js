// The events of one layer in the newest snapshot, from map_layer.py.
import { hits, readShapes, trace } from "./outlines.js";
import { typed } from "../../shared/static/snapshots.js";

// Each buffer of a layer, in order. One is empty where all the events are alike in that respect.
export const BUFFERS = Object.entries({
  places: Uint32Array, ids: Uint32Array, colors: Uint8Array, diameters: Uint8Array, headings: Uint8Array,
  trailLengths: Uint32Array, trailPlaces: Uint32Array, paths: Uint32Array, pathPlaces: Float64Array, stale: Uint8Array,
});
const MOST_DISCS = 5000; // with more in view, points are written straight into pixels; with more in all, none glides
const GLIDE_MS = 700;
const LONGEST_GLIDE = 120; // pixels
const REACH = 9; // pixels
const WORLD = 2 ** 32;
const HEADINGS = 240;
const SQUARE = 254; // in place of a heading, for a stop
const FADED = 0.3;
const TRAIL_ALPHAS = [0.2, 0.4, 0.65]; // from the oldest third to the newest
const ARROW = [[0, -1.9], [1.2, 1.4], [0, 0.7], [-1.2, 1.4]];

export class Tracks {
  glides = new Map();
  restsAt = 0;
  traced = [];

  update(about, buffers, now) {
    this.about = about;
    BUFFERS.forEach(([name, Kind], i) => (this[name] = typed(Kind, buffers[i])));
    this.count = this.ids.length;
    this.pixels = new Float32Array(2 * this.count).fill(NaN);
    this.shapes = readShapes(this.paths, this.pathPlaces);
    this.shaped = new Set(this.shapes.map(({ index }) => index));
    const before = this.glides;
    this.glides = new Map();
    if (this.count > MOST_DISCS || !about.tracked || matchMedia("(prefers-reduced-motion: reduce)").matches) return;
    for (let i = 0; i < this.count; i++) {
      const key = String(this.pickOf(i));
      const [x, y] = [this.places[2 * i], this.places[2 * i + 1]];
      let glide = before.get(key) ?? { x, y, dx: 0, dy: 0, began: -Infinity };
      if (glide.x !== x || glide.y !== y) {
        const left = remaining(glide, now);
        // `| 0` takes the short way round the world.
        glide = { x, y, dx: (glide.x + glide.dx * left - x) | 0, dy: glide.y + glide.dy * left - y, began: now };
        this.restsAt = now + GLIDE_MS;
      }
      this.glides.set(key, glide);
    }
  }

  // The kernel knows a point by its group's generation and its id.
  pickOf(index) {
    let end = 0;
    return [this.about.groups.find(([, count]) => index < (end += count))[0], this.ids[index]];
  }

  indexOf([generation, id]) {
    let start = 0;
    for (const [own, count] of this.about.groups) {
      const found = own === generation ? this.ids.subarray(start, start + count).indexOf(id) : -1;
      if (found >= 0) return start + found;
      start += count;
    }
    return -1;
  }

  placeOf(index) {
    return [this.places[2 * index] / WORLD, this.places[2 * index + 1] / WORLD];
  }

  pointAt({ x, y }) {
    let [best, least] = [-1, Math.max(REACH, this.about.radius ?? 0) ** 2];
    for (let i = 0; i < this.count; i++) {
      const distance = (this.pixels[2 * i] - x) ** 2 + (this.pixels[2 * i + 1] - y) ** 2;
      if (distance <= least && !this.shaped.has(i)) [best, least] = [i, distance];
    }
    return best < 0 ? null : this.pickOf(best);
  }

  shapeAt(context, point) {
    const part = hits(context, this.traced, point).at(-1);
    return part ? this.pickOf(part.index) : null;
  }

  colorOf(index) {
    return this.colors.length ? this.colors[index] : this.about.color;
  }

  // Work out where each point is in the view. Returns how many are in sight.
  lay(view, theme, now) {
    this.palette = [...theme.colors, ...this.about.chosen.map((color) => (CSS.supports("color", color) ? color : theme.colors[10]))];
    const { places, pixels } = this;
    const glides = [...this.glides.values()];
    const perUnit = view.scale / WORLD;
    let inSight = 0;
    for (let i = 0; i < this.count; i++) {
      const glide = i < glides.length && glides[i];
      const left = glide && Math.hypot(glide.dx, glide.dy) * perUnit < LONGEST_GLIDE ? remaining(glide, now) : 0;
      const x = (pixels[2 * i] = view.x(places[2 * i] / WORLD) + (left && glide.dx * left * perUnit));
      const y = (pixels[2 * i + 1] = view.y(places[2 * i + 1] / WORLD) + (left && glide.dy * left * perUnit));
      if (view.shows(x, y, 0)) inSight++;
    }
    return inSight;
  }

  // What changes only with a snapshot or the view: lines, areas, and trails but for their last stretch.
  drawPaths(context, view) {
    this.traced = trace(this.shapes, view);
    Object.assign(context, { lineJoin: "round", lineCap: "butt" });
    for (const { path, index, filled } of this.traced) {
      const alpha = this.stale[index] ? FADED : 1;
      context.fillStyle = context.strokeStyle = this.palette[this.colorOf(index)];
      context.globalAlpha = (this.about.window ? 0.7 : 0.25) * alpha;
      if (filled) context.fill(path, "evenodd");
      Object.assign(context, { globalAlpha: alpha, lineWidth: this.about.window ? 0.5 : filled ? 1.5 : 2.5 });
      context.stroke(path);
    }
    this.drawTrails(context, view, false);
  }

  // The last stretch of a trail, its `tip`, is drawn with the point, since that glides.
  drawTrails(context, view, tips) {
    const { trailLengths, trailPlaces, places } = this;
    const perUnit = view.scale / WORLD;
    const strokes = new Map();
    for (let i = 0, start = 0; i < trailLengths.length; start += trailLengths[i++]) {
      const length = trailLengths[i];
      const head = view.x(places[2 * i] / WORLD);
      const at = (n) => [head + ((trailPlaces[2 * (start + n)] - places[2 * i]) | 0) * perUnit, view.y(trailPlaces[2 * (start + n) + 1] / WORLD)];
      if (length < 2) continue;
      let [x, y] = tips ? [this.pixels[2 * i], this.pixels[2 * i + 1]] : at(length - 2);
      let joined = null;
      for (let n = length - (tips ? 2 : 3); n >= (tips ? length - 2 : 0); n--) {
        const [nextX, nextY] = at(n);
        if (Math.abs(nextX - x) + Math.abs(nextY - y) < 1.5) continue;
        const outside = Math.max(x, nextX) < 0 || Math.max(y, nextY) < 0 || Math.min(x, nextX) > view.width || Math.min(y, nextY) > view.height;
        const key = 3 * this.colorOf(i) + (this.stale[i] ? 0 : Math.ceil((3 * (n + 1)) / (length - 1)) - 1);
        if (!outside) {
          const path = strokes.get(key) ?? strokes.set(key, new Path2D()).get(key);
          if (joined !== key) path.moveTo(x, y);
          path.lineTo(nextX, nextY);
        }
        [x, y, joined] = [nextX, nextY, outside ? null : key];
      }
    }
    context.lineWidth = this.count > 1000 ? 1 : 1.75; // a hairline is many times quicker to draw
    for (const [key, path] of strokes) {
      Object.assign(context, { strokeStyle: this.palette[Math.floor(key / 3)], globalAlpha: TRAIL_ALPHAS[key % 3] });
      context.stroke(path);
    }
    context.globalAlpha = 1;
  }

  drawDiscs(context, view, theme, inSight) {
    const usual = this.about.radius ?? (inSight > 1000 ? 3 : 4.25);
    Object.assign(context, { strokeStyle: theme.halo, lineWidth: 1, lineJoin: "round" });
    const order = [];
    for (let i = 0; i < this.count; i++) {
      if (view.shows(this.pixels[2 * i], this.pixels[2 * i + 1], 60) && !this.shaped.has(i)) order.push(i);
    }
    if (this.diameters.length) order.sort((a, b) => this.diameters[b] - this.diameters[a]); // so that none hides a smaller
    for (const i of order) {
      const [x, y] = [this.pixels[2 * i], this.pixels[2 * i + 1]];
      const radius = this.diameters.length ? this.diameters[i] / 2 : usual;
      context.fillStyle = this.palette[this.colorOf(i)];
      context.globalAlpha = this.stale[i] ? FADED : 1;
      context.beginPath();
      if (this.headings[i] < HEADINGS) {
        const angle = (2 * Math.PI * this.headings[i]) / HEADINGS;
        const [sin, cos] = [radius * Math.sin(angle), radius * Math.cos(angle)];
        for (const [dx, dy] of ARROW) context.lineTo(x + dx * cos - dy * sin, y + dx * sin + dy * cos);
        context.closePath();
      } else if (this.headings[i] === SQUARE) {
        context.rect(x - 1.2 * radius, y - 1.2 * radius, 2.4 * radius, 2.4 * radius);
      } else {
        context.arc(x, y, radius, 0, 2 * Math.PI);
      }
      context.fill();
      context.stroke();
    }
    context.globalAlpha = 1;
  }

  // `image` is the pane's pixels, as 32-bit numbers.
  drawPixels(context, image) {
    const { width, height } = context.canvas;
    const inks = this.palette.flatMap((color) => {
      context.fillStyle = color; // which reads back as #rrggbb, or as rgba(...) if it is not opaque
      const read = context.fillStyle;
      const rgb = read[0] === "#" ? read.match(/\w\w/g).map((hex) => parseInt(hex, 16)) : read.match(/[\d.]+/g).slice(0, 3);
      return [255, 255 * FADED].map((alpha) => new Uint32Array(Uint8Array.of(...rgb, alpha).buffer)[0]);
    });
    const { pixels, stale, diameters, shaped } = this;
    const ratio = devicePixelRatio;
    for (let i = 0; i < this.count; i++) {
      const size = Math.max(1, Math.round((diameters.length ? diameters[i] / 3 : (this.about.radius ?? 3)) * ratio));
      const x = Math.round(pixels[2 * i] * ratio - size / 2);
      const y = Math.round(pixels[2 * i + 1] * ratio - size / 2);
      if (x < 0 || y < 0 || x + size > width || y + size > height || (shaped.size && shaped.has(i))) continue;
      const ink = inks[2 * this.colorOf(i) + (stale.length && stale[i])];
      for (let row = y; row < y + size; row++) {
        for (let column = x; column < x + size; column++) image[row * width + column] = ink;
      }
    }
  }

  encircle(context, index, color) {
    Object.assign(context, { strokeStyle: color, lineWidth: 2 });
    if (this.shaped.has(index)) return this.traced.filter((part) => part.index === index).forEach(({ path }) => context.stroke(path));
    const radius = (this.diameters[index] / 2 || (this.about.radius ?? 4)) * (this.headings[index] < HEADINGS ? 1.8 : 1);
    context.beginPath();
    context.arc(this.pixels[2 * index], this.pixels[2 * index + 1], radius + 4, 0, 2 * Math.PI);
    context.stroke();
  }
}

export const isDense = (count) => count > MOST_DISCS;

const remaining = (glide, now) => Math.max(0, 1 - (now - glide.began) / GLIDE_MS);
