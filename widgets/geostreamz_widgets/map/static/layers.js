// The layers of the newest snapshot, the first at the bottom.
import { BUFFERS, Tracks, isDense } from "./tracks.js";

export class Layers {
  all = [];

  update(layers, buffers, now) {
    const before = new Map(this.all.map((layer) => [JSON.stringify(layer.about.key), layer]));
    this.all = layers.map((about, i) => {
      const tracks = before.get(JSON.stringify(about.key)) ?? new Tracks();
      tracks.update(about, buffers.slice(i * BUFFERS.length), now);
      return tracks;
    });
    this.restsAt = Math.max(0, ...this.all.map((layer) => layer.restsAt));
    this.pathsFor = null;
  }

  // Return the layer and the index of the event that the kernel knows as `pick`.
  find(pick) {
    return pick ? this.all.map((layer) => [layer, layer.indexOf(pick)]).find(([, index]) => index >= 0) : undefined;
  }

  pickAt(context, point) {
    const topFirst = [...this.all].reverse();
    const first = (ask) => topFirst.map(ask).find(Boolean);
    return first((layer) => layer.pointAt(point)) ?? first((layer) => layer.shapeAt(context, point)) ?? null;
  }

  // Returns the context that the points are on.
  draw(panes, view, theme, now) {
    const inSight = this.all.map((layer) => layer.lay(view, theme, now));
    if (this.pathsFor !== view) {
      const any = this.all.some((layer) => layer.shapes.length || layer.trailLengths.length);
      const context = panes.paths.begin(view, any);
      for (const layer of this.all) layer.drawPaths(context, view);
      this.pathsFor = view;
    }
    const context = panes.tracks.begin(view);
    const dense = this.all.filter((_, i) => isDense(inSight[i]));
    if (dense.length) {
      const { width, height } = context.canvas;
      if (this.image?.width !== width || this.image.height !== height) this.image = new ImageData(width, height);
      const pixels = new Uint32Array(this.image.data.buffer).fill(0);
      for (const layer of dense) layer.drawPixels(context, pixels);
      context.putImageData(this.image, 0, 0);
    }
    this.all.forEach((layer, i) => {
      layer.drawTrails(context, view, true);
      if (!dense.includes(layer)) layer.drawDiscs(context, view, theme, inSight[i]);
    });
    return context;
  }
}
