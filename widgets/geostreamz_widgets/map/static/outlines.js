// Fences and backgrounds from outlines.py, and lines and areas from event_shapes.py.
import { typed } from "../../shared/static/snapshots.js";

const MOST_LABELS = 300;
const LINE_REACH = 8; // pixels
export const SHADES = [0.14, 0.24, 0.34, 0.46];

function boxed(part) {
  const [outer] = part.paths;
  let [west, north, east, south] = [Infinity, Infinity, -Infinity, -Infinity];
  for (let i = 0; i < outer.length; i += 2) {
    [west, east] = [Math.min(west, outer[i]), Math.max(east, outer[i])];
    [north, south] = [Math.min(north, outer[i + 1]), Math.max(south, outer[i + 1])];
  }
  return { ...part, west, north, east, south };
}

export function readOutlines({ shapes, places }) {
  if (!shapes) return [];
  const all = typed(Float64Array, places);
  let next = 0;
  return shapes.flatMap(([name, parts], index) =>
    parts.map(([kind, lengths]) => boxed({ name, index, kind, paths: lengths.map((length) => all.subarray(next, (next += 2 * length))) })));
}

export function readShapes(rows, places) {
  const parts = [];
  for (let i = 0, next = 0; i < rows.length; i += 3) {
    const path = places.subarray(next, (next += 2 * rows[i + 1]));
    const kind = ["point", "line", "area", "hole"][rows[i + 2]];
    // An edge of more than half the world crosses the antimeridian, unless an end lies on it.
    for (let n = 2, turns = 0, last = path[0]; n < path.length; n += 2) {
      if (last % 1 && path[n] % 1) turns += Math.round(last - path[n]);
      [last, path[n]] = [path[n], path[n] + turns];
    }
    if (kind === "hole") parts.at(-1).paths.push(path);
    else parts.push({ index: rows[i], kind, paths: [path] });
  }
  // Vertices that are far off the Earth would be traced in every copy of it.
  return parts.map(boxed).filter(({ west, east }) => east >= west && west > -3 && east < 4);
}

// Return the parts that are in view, in each copy of the world, with their paths and boxes in pixels.
export function trace(parts, view) {
  const traced = [];
  for (const part of parts) {
    const [top, bottom] = [view.y(part.north), view.y(part.south)];
    if (bottom < -5 || top > view.height + 5) continue;
    const first = Math.ceil((view.left - 5) / view.scale - part.east);
    for (let copy = first; (part.west + copy) * view.scale < view.left + view.width + 5; copy++) {
      const toX = (x) => (x + copy) * view.scale - view.left;
      const path = new Path2D();
      for (const places of part.paths) {
        let [x, y] = [toX(places[0]), view.y(places[1])];
        if (part.kind === "point") path.rect(x - 3, y - 3, 6, 6);
        path.moveTo(x, y);
        for (let i = 2; i < places.length; i += 2) {
          const nextX = toX(places[i]);
          const nextY = view.y(places[i + 1]);
          if (Math.abs(nextX - x) + Math.abs(nextY - y) > 0.7) path.lineTo((x = nextX), (y = nextY));
        }
        if (part.kind === "area") path.closePath();
      }
      const middle = part.kind === "line" && (part.paths[0].length >> 2) * 2;
      const anchor = middle && [toX(part.paths[0][middle]), view.y(part.paths[0][middle + 1])];
      traced.push({ anchor, name: part.name, index: part.index, filled: part.kind !== "line", path, left: toX(part.west), right: toX(part.east), top, bottom });
    }
  }
  return traced;
}

export function fill(context, traced, color) {
  context.fillStyle = color;
  for (const { path, filled } of traced) if (filled) context.fill(path, "evenodd");
}

export function stroke(context, traced, color, width, dashes = []) {
  Object.assign(context, { strokeStyle: color, lineWidth: width, lineJoin: "round" });
  context.setLineDash(dashes);
  for (const { path } of traced) context.stroke(path);
  context.setLineDash([]);
}

// Name each fence where there is room: beside it if there are few, else on it if it is wide enough.
export function label(context, traced, theme) {
  if (traced.length > MOST_LABELS) return;
  Object.assign(context, { font: `600 11px ${theme.font}`, textBaseline: "middle", lineWidth: 3, lineJoin: "round" });
  Object.assign(context, { strokeStyle: theme.halo, fillStyle: theme.fenceText });
  const few = traced.length <= 20;
  const taken = few ? traced.filter((part) => !part.anchor) : [];
  const named = new Set();
  const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  for (const part of traced) {
    const text = part.name.length > 32 ? `${part.name.slice(0, 31)}…` : part.name;
    const { width } = context.measureText(text);
    const [x, y] = [(part.left + part.right - width) / 2, (part.top + part.bottom) / 2];
    const clear = part.bottom - part.top > 70 ? 20 : 0; // of the editor's handle
    const spots = part.right - part.left > width + 8 ? [[x, y + clear]] : [];
    if (few) spots.push([part.right + 4, y], [part.left - width - 4, y], [x, part.bottom + 9], [x, part.top - 9]);
    // A line's box says little of where the line is.
    const beside = part.anchor && few && [0, 14, -14].map((down) => [part.anchor[0] + 5, part.anchor[1] + down]);
    const box = (beside || spots)
      .map(([left, middle]) => ({ left, right: left + width, top: middle - 7, bottom: middle + 7 }))
      .find((spot) => !taken.some((other) => other !== part && overlap(spot, other)));
    if (!box || named.has(part.name)) continue;
    taken.push(box);
    named.add(part.name);
    context.strokeText(text, box.left, box.top + 7);
    context.fillText(text, box.left, box.top + 7);
  }
}

// Shade each fence by its count, on a logarithmic scale from 1 to the `fullest`.
export function shade(context, traced, counts, fullest, color) {
  context.fillStyle = color;
  for (const { path, filled, index } of traced) {
    if (!filled || !counts[index]) continue;
    context.globalAlpha = SHADES[Math.round(((SHADES.length - 1) * Math.log(counts[index])) / (Math.log(fullest) || 1))];
    context.fill(path, "evenodd");
  }
  context.globalAlpha = 1;
}

export function hits(context, traced, { x, y }) {
  const at = [x * devicePixelRatio, y * devicePixelRatio];
  const near = ({ left, right, top, bottom }) => x > left - LINE_REACH && x < right + LINE_REACH && y > top - LINE_REACH && y < bottom + LINE_REACH;
  context.lineWidth = LINE_REACH;
  return traced.filter((part) => near(part) && (part.filled ? context.isPointInPath(part.path, ...at, "evenodd") : context.isPointInStroke(part.path, ...at)));
}
