// The layers of the newest snapshot, the first at the bottom.
import { BUFFERS, Tracks, isCrowd } from "./tracks.js";

export class Layers {
  all = [];

  update(layers, buffers, now) {
    const before = new Map(this.all.map((each) => [JSON.stringify(each.about.key), each]));
    this.all = layers.map((about, i) => {
      const tracks = before.get(JSON.stringify(about.key)) ?? new Tracks();
      tracks.update(about, buffers.slice(i * BUFFERS.length), now);
      return tracks;
    });
    this.restsAt = Math.max(0, ...this.all.map((each) => each.restsAt));
    this.pathsFor = null;
  }

  // Return the layer and the index of the event that the kernel knows as `pick`.
  find(pick) {
    return pick ? this.all.map((each) => [each, each.indexOf(pick)]).find(([, index]) => index >= 0) : undefined;
  }

  pickAt(context, point) {
    const topFirst = [...this.all].reverse();
    const first = (ask) => topFirst.map(ask).find(Boolean);
    return first((each) => each.pointAt(point)) ?? first((each) => each.shapeAt(context, point)) ?? null;
  }

  // Returns the context that the points are on.
  draw(sheets, view, theme, now) {
    const inSight = this.all.map((each) => each.lay(view, theme, now));
    if (this.pathsFor !== view) {
      const any = this.all.some((each) => each.shapes.length || each.trailLengths.length);
      const context = sheets.paths.begin(view, any);
      for (const each of this.all) each.drawPaths(context, view);
      this.pathsFor = view;
    }
    const context = sheets.tracks.begin(view);
    const crowds = this.all.filter((_, i) => isCrowd(inSight[i]));
    if (crowds.length) {
      const { width, height } = context.canvas;
      if (this.image?.width !== width || this.image.height !== height) this.image = new ImageData(width, height);
      const pixels = new Uint32Array(this.image.data.buffer).fill(0);
      for (const each of crowds) each.drawPixels(context, pixels);
      context.putImageData(this.image, 0, 0);
    }
    this.all.forEach((each, i) => {
      each.drawTrails(context, view, true);
      if (!crowds.includes(each)) each.drawDiscs(context, view, theme, inSight[i]);
    });
    return context;
  }
}
