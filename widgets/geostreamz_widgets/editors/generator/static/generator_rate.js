// The rate of a running generator: a slider that acts at once, beside what is measured.
import { html, setText } from "../../../shared/static/dom.js";
import { labelled, newId } from "../../../shared/static/inputs.js";

const RATES = [...[1, 10, 100, 1e3, 1e4, 1e5].flatMap((power) => [power, 2 * power, 5 * power]), 1e6, Infinity];
const STEPS = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1 };
const perSecond = (rate) => (rate === Infinity ? "full speed" : `${rate.toLocaleString("en", { maximumFractionDigits: rate < 100 ? 1 : 0 })} a second`);

// `change` hears the rate, or null for full speed, and an id that snapshots then echo. Returns {node, show}.
export function rateBar(change) {
  const slider = html("input", { type: "range", min: 0, max: RATES.length - 1, value: 0 });
  const [asked, measured] = [html("span", { class: "gsz-generator-asked" }), html("span", { class: "gsz-quiet" })];
  const node = html("div", { class: "gsz-bar gsz-generator-rate", hidden: "" }, labelled("Change rate now", slider), asked, measured);
  // From the first move until the kernel has the last, snapshots tell of older rates.
  let move = null;
  function say(text) {
    setText(asked, text);
    slider.setAttribute("aria-valuetext", text);
  }
  slider.oninput = () => ((move = newId()), say(perSecond(RATES[slider.value])));
  slider.onchange = () => change(RATES[slider.value] === Infinity ? null : RATES[slider.value], move);
  // JupyterLab cancels the arrow keys in a slider.
  slider.onkeydown = (event) => {
    if (!(event.key in STEPS)) return;
    event.preventDefault();
    event.stopPropagation();
    slider.stepUp(STEPS[event.key]);
    slider.oninput();
    slider.onchange();
  };
  slider.onblur = () => (move = null);

  function show(live, silent) {
    node.hidden = !live;
    slider.disabled = silent || !live?.running;
    if (slider.disabled) {
      move = null;
      say("");
      return setText(measured, silent ? "" : "The generator is not running.");
    }
    const rate = live.asked ?? Infinity;
    const floor = rate < live.blocksize && live.blocksize > 1 ? `. It cannot go below its block size, ${live.blocksize.toLocaleString("en")}.` : "";
    const paused = live.paused ? `. Each block also waits out the pause of ${live.paused.pause}; clear Pause and apply to reach ${perSecond(rate)}.` : "";
    setText(measured, `Measured: ${perSecond(live.measured)}${paused || floor}`);
    if (move !== null && move !== live.move) return;
    move = null;
    slider.value = RATES.findIndex((step) => step >= rate);
    say(live.otherPace ? "not set" : perSecond(live.paused?.rate ?? rate));
  }
  return { node, show };
}
