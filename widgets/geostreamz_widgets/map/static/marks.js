// Transitions, where they happened: each kind has a shape, which spreads and fades.

const LIFE_MS = 3000;
const MOST = 400;
// An enter is a ring.
const PATHS = {
  exit: [[[0, -1], [1, 0], [0, 1], [-1, 0]]],
  dwell: [[[-0.75, -0.75], [0.75, -0.75], [0.75, 0.75], [-0.75, 0.75]]],
  cross: [[[-0.75, -0.75], [0.75, 0.75]], [[0.75, -0.75], [-0.75, 0.75]]],
};

export class Marks {
  newest = -1;
  alive = [];

  update(marks, now) {
    for (const [number, kind, [x, y]] of marks) {
      if (number > this.newest) this.alive.push({ kind, x, y, began: now });
      this.newest = Math.max(this.newest, number);
    }
    this.alive = this.alive.slice(-MOST);
  }

  draw(context, view, theme, now) {
    this.alive = this.alive.filter(({ began }) => now - began < LIFE_MS);
    context.lineWidth = 2.5;
    for (const mark of this.alive) {
      const [x, y, age] = [view.x(mark.x), view.y(mark.y), (now - mark.began) / LIFE_MS];
      const size = 18 - 12 * (1 - age) ** 3;
      context.beginPath();
      const shaped = Object.hasOwn(PATHS, mark.kind);
      if (!shaped) context.arc(x, y, size * 0.85, 0, 2 * Math.PI);
      for (const path of shaped ? PATHS[mark.kind] : []) {
        path.forEach(([dx, dy], i) => context[i ? "lineTo" : "moveTo"](x + dx * size, y + dy * size));
        context.closePath();
      }
      context.strokeStyle = context.fillStyle = theme[shaped ? mark.kind : "enter"];
      context.globalAlpha = 0.18 * (1 - age);
      context.fill();
      context.globalAlpha = 1 - age ** 2;
      context.stroke();
    }
    context.globalAlpha = 1;
  }
}
