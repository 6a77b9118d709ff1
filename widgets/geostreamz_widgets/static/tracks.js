// The points of the newest snapshot.
import { typed } from "./snapshots.js";

const MOST_DISCS = 5000; // past this, points are written straight into pixels and do not glide
const GLIDE_MS = 700;
const LONGEST_GLIDE = 120; // pixels
const REACH = 9; // pixels
const WORLD = 2 ** 32;

export class Tracks {
  count = 0;
  layers = [];
  glides = new Map();
  restsAt = 0;

  update(layers, buffers, now) {
    this.layers = layers;
    this.places = typed(Uint32Array, buffers[0]);
    this.ids = typed(Uint32Array, buffers[1]);
    this.colors = typed(Uint8Array, buffers[2]);
    this.count = this.ids.length;
    this.pixels = new Float32Array(2 * this.count).fill(NaN);
    const before = this.glides;
    this.glides = new Map();
    if (this.count > MOST_DISCS || matchMedia("(prefers-reduced-motion: reduce)").matches) return;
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

  // The kernel knows a point by its layer's generation and its id.
  pickOf(index) {
    let end = 0;
    return [this.layers.find(([, count]) => index < (end += count))[0], this.ids[index]];
  }

  indexOf([generation, id]) {
    let start = 0;
    for (const [each, count] of this.layers) {
      const found = each === generation ? this.ids.subarray(start, start + count).indexOf(id) : -1;
      if (found >= 0) return start + found;
      start += count;
    }
    return -1;
  }

  pickAt({ x, y }) {
    let [best, least] = [-1, REACH ** 2];
    for (let i = 0; i < this.count; i++) {
      const distance = (this.pixels[2 * i] - x) ** 2 + (this.pixels[2 * i + 1] - y) ** 2;
      if (distance <= least) [best, least] = [i, distance];
    }
    return best < 0 ? null : this.pickOf(best);
  }

  draw(context, view, theme, now) {
    const glides = [...this.glides.values()];
    const perUnit = view.scale / WORLD;
    for (let i = 0; i < this.count; i++) {
      const glide = glides[i];
      const left = glide && Math.hypot(glide.dx, glide.dy) * perUnit < LONGEST_GLIDE ? remaining(glide, now) : 0;
      this.pixels[2 * i] = view.x(this.places[2 * i] / WORLD) + (left && glide.dx * left * perUnit);
      this.pixels[2 * i + 1] = view.y(this.places[2 * i + 1] / WORLD) + (left && glide.dy * left * perUnit);
    }
    if (this.count > MOST_DISCS) this.drawPixels(context, theme);
    else this.drawDiscs(context, view, theme);
  }

  drawDiscs(context, view, theme) {
    const radius = this.count > 1000 ? 3 : 4.25;
    Object.assign(context, { strokeStyle: theme.halo, lineWidth: 1 });
    for (let i = 0; i < this.count; i++) {
      const [x, y] = [this.pixels[2 * i], this.pixels[2 * i + 1]];
      if (!view.shows(x, y, radius)) continue;
      context.fillStyle = theme.colors[this.colors[i]];
      context.beginPath();
      context.arc(x, y, radius, 0, 2 * Math.PI);
      context.fill();
      context.stroke();
    }
  }

  drawPixels(context, theme) {
    const { width, height } = context.canvas;
    if (this.image?.width !== width || this.image.height !== height) this.image = new ImageData(width, height);
    const image = new Uint32Array(this.image.data.buffer).fill(0);
    const colors = theme.colors.map((color) => {
      context.fillStyle = color; // which reads back as #rrggbb
      const rgb = parseInt(context.fillStyle.slice(1), 16);
      return new Uint32Array(Uint8Array.of(rgb >> 16, rgb >> 8, rgb, 255).buffer)[0];
    });
    const ratio = devicePixelRatio;
    const size = Math.round(3 * ratio);
    for (let i = 0; i < this.count; i++) {
      const x = Math.round(this.pixels[2 * i] * ratio - size / 2);
      const y = Math.round(this.pixels[2 * i + 1] * ratio - size / 2);
      if (x < 0 || y < 0 || x + size > width || y + size > height) continue;
      for (let row = y; row < y + size; row++) {
        for (let column = x; column < x + size; column++) image[row * width + column] = colors[this.colors[i]];
      }
    }
    context.putImageData(this.image, 0, 0);
  }

  encircle(context, pick, theme) {
    const index = this.indexOf(pick);
    if (index < 0) return;
    Object.assign(context, { strokeStyle: theme.text, lineWidth: 2 });
    context.beginPath();
    context.arc(this.pixels[2 * index], this.pixels[2 * index + 1], 8, 0, 2 * Math.PI);
    context.stroke();
  }
}

const remaining = (glide, now) => Math.max(0, 1 - (now - glide.began) / GLIDE_MS);
