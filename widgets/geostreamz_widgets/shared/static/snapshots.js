// The browser's end of panel.py.
import { html, setText } from "./dom.js";

const ACKNOWLEDGE_EVERY = 5;

// Call show(content, buffers) with the newest snapshot, at most once a frame. Returns the function that stops it.
export function subscribe(model, parent, show) {
  const fault = html("div", { class: "gsz-error gsz-fault", role: "alert" });
  parent.append(fault);
  let newest = null;
  let request = 0;

  function paint() {
    request = 0;
    const [content, buffers] = newest;
    setText(fault, content.fault ? `This widget cannot be refreshed. ${content.fault}` : "");
    if (!content.fault) show(content, buffers);
  }

  function receive(content, buffers) {
    newest = [content, buffers];
    request ||= requestAnimationFrame(paint);
    if (content.number % ACKNOWLEDGE_EVERY === 0) model.send({ acknowledge: content.number });
  }

  model.on("msg:custom", receive);
  model.send({ hello: true });
  return () => {
    model.off("msg:custom", receive);
    cancelAnimationFrame(request);
    fault.remove();
  };
}

// A buffer may start anywhere in its message, and a typed array has to be aligned.
export const typed = (Kind, view) => new Kind(view.buffer.slice(view.byteOffset, view.byteOffset + view.byteLength));
