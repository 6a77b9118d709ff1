// Places a service's elements in columns, from its inputs on the left to its outputs on the right.

// `nodes` are {name, ...}, each after those that it reads; `links` are {source, target}.
// A node may have a `place` of its own, and then the others go where there is room beside what they read.
// A link may `leave` and `arrive` so many pixels below the middle of a box.
// Returns {width, height, boxes: Map(name -> {x, y, width, height}), path(link), middle(link, share)}.
export function layOut(nodes, links, { width = 150, height = 48, across = 56, down = 18, margin = 12 } = {}) {
  const sourcesOf = (name) => links.filter((link) => link.target === name).map((link) => link.source);
  const cells = new Map();
  const taken = new Set();
  const lanes = new Map();

  function freeRow(columns, wanted) {
    let row = wanted;
    while (columns.some((column) => taken.has(`${column} ${row}`))) row++;
    columns.forEach((column) => taken.add(`${column} ${row}`));
    return row;
  }

  for (const { name } of nodes) {
    const sources = sourcesOf(name).filter((source) => cells.has(source));
    const column = Math.max(-1, ...sources.map((source) => cells.get(source).column)) + 1;
    const row = freeRow([column], sources.length ? Math.min(...sources.map((source) => cells.get(source).row)) : 0);
    cells.set(name, { column, row });
    // A link that skips columns gets a row of its own in them, so that it runs behind no box.
    for (const source of sources) {
      const from = cells.get(source);
      const skipped = Array.from({ length: column - from.column - 1 }, (_, i) => from.column + 1 + i);
      if (skipped.length) lanes.set(JSON.stringify([source, name]), freeRow(skipped, from.row));
    }
  }

  const top = (row) => margin + row * (height + down);
  const boxes = new Map();
  for (const [name, { column, row }] of cells) boxes.set(name, { x: margin + column * (width + across), y: top(row), width, height });

  if (nodes.some((node) => node.place)) {
    lanes.clear();
    boxes.clear();
    for (const { name, place } of nodes) if (place) boxes.set(name, { x: place[0], y: place[1], width, height });
    for (const { name } of nodes.filter((node) => !node.place)) {
      const from = boxes.get(sourcesOf(name)[0]);
      const box = { x: from ? from.x + width + across : margin, y: from?.y ?? margin, width, height };
      while ([...boxes.values()].some(({ x, y }) => Math.abs(x - box.x) < width + down && Math.abs(y - box.y) < height + down)) box.y += height + down;
      boxes.set(name, box);
    }
  }

  function points({ source, target, leave = 0, arrive = 0 }) {
    const [from, to, lane] = [boxes.get(source), boxes.get(target), lanes.get(JSON.stringify([source, target]))];
    const via = lane === undefined ? [] : [[from.x + width + across, top(lane) + height / 2], [to.x - across, top(lane) + height / 2]];
    return [[from.x + width, from.y + height / 2 + leave], ...via, [to.x, to.y + height / 2 + arrive]];
  }

  const lowest = Math.max(0, ...[...boxes.values()].map((box) => box.y), ...[...lanes.values()].map(top));
  return {
    boxes,
    width: Math.max(0, ...[...boxes.values()].map((box) => box.x + width)) + margin,
    height: lowest + height + margin,
    path: (link) => points(link).map(([x, y], i, all) => (i ? curve(all[i - 1], [x, y]) : `M${x},${y}`)).join(""),
    middle(link, share = 0.5) {
      const [from, to] = points(link).slice(-2);
      const weights = [(1 - share) ** 3, 3 * share * (1 - share) ** 2, 3 * share ** 2 * (1 - share), share ** 3];
      const [x, y] = [0, 1].map((axis) => [from, ...handles(from, to), to].reduce((sum, point, i) => sum + weights[i] * point[axis], 0));
      return { x, y };
    },
  };
}

function handles([x1, y1], [x2, y2]) {
  const reach = x2 > x1 ? (x2 - x1) / 2 : 90;
  return [[x1 + reach, y1], [x2 - reach, y2]];
}

export const curve = (from, to) => `C${[...handles(from, to), to].join(" ")}`;
