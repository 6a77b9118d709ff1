// JupyterLab scrolls to the last cell of a Run All before that cell has its output, which then opens out of sight.

const SETTLING_MS = 3000; // the outputs above it are still growing
const EVERY_MS = 200;

// Bring `selector`'s element round `el` into view, if its cell is the active one and the user does nothing else.
export function reveal(el, selector) {
  const ended = new AbortController();
  const scroll = () => el.closest(".jp-Cell.jp-mod-active") && el.closest(selector)?.scrollIntoView({ block: "nearest" });
  const timers = [setInterval(scroll, EVERY_MS), setTimeout(end, SETTLING_MS)];
  function end() {
    timers.forEach(clearTimeout);
    ended.abort();
  }
  for (const type of ["wheel", "keydown", "pointerdown"]) {
    document.addEventListener(type, end, { capture: true, passive: true, signal: ended.signal });
  }
}
