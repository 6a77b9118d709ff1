// Places a service's elements in columns, from its inputs on the left to its outputs on the right.

// `nodes` are {name, ...}, each after those that it reads; `links` are {source, target},
// and may `leave` and `arrive` so many pixels below the middle of a box.
// Returns {width, height, boxes: Map(name -> {x, y, width, height}), path(link), middle(link)}.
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

  function points({ source, target, leave = 0, arrive = 0 }) {
    const [from, to, lane] = [boxes.get(source), boxes.get(target), lanes.get(JSON.stringify([source, target]))];
    const via = lane === undefined ? [] : [[from.x + width + across, top(lane) + height / 2], [to.x - across, top(lane) + height / 2]];
    return [[from.x + width, from.y + height / 2 + leave], ...via, [to.x, to.y + height / 2 + arrive]];
  }

  const rows = Math.max(0, ...[...cells.values()].map((cell) => cell.row), ...lanes.values()) + 1;
  return {
    boxes,
    width: Math.max(0, ...[...boxes.values()].map((box) => box.x + width)) + margin,
    height: top(rows) - down + margin,
    path: (link) => points(link).map(([x, y], i, all) => (i ? curve(all[i - 1], [x, y]) : `M${x},${y}`)).join(""),
    middle(link) {
      const [[x1, y1], [x2, y2]] = points(link).slice(-2);
      return { x: (x1 + x2) / 2, y: (y1 + y2) / 2 };
    },
  };
}

export const curve = ([x1, y1], [x2, y2]) => `C${(x1 + x2) / 2},${y1} ${(x1 + x2) / 2},${y2} ${x2},${y2}`;
