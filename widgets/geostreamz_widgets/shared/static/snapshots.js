// The browser's end of panel.py.
import { html, setText } from "./dom.js";

const ACKNOWLEDGE_EVERY = 5;
const MOST_SILENT_SECONDS = 6;

// anywidget drops every message, for good, once a module has taken over two seconds to load, as on a slow machine.
// Then the messages are led past it, and the state that was missed is asked for.
async function reviveMessages(own) {
  const probe = { content: { data: { method: "none" } } };
  if (own.revived || (await own._handle_comm_msg(probe).then(() => true, () => false))) return false;
  const plain = Object.getPrototypeOf(Object.getPrototypeOf(own))._handle_comm_msg;
  own.revived = true;
  own.comm?.on_msg(plain.bind(own));
  own.comm?.send({ method: "request_state" }, {});
  return true;
}

// Call show(content, buffers) with the newest snapshot, at most once a frame. Returns the function that stops it.
// While the kernel is silent, the last content is shown again with `silent` set.
export function subscribe(model, parent, show) {
  const fault = html("div", { class: "gsz-error gsz-fault", role: "alert" });
  const notice = html("div", { class: "gsz gsz-silence", role: "alert" });
  parent.append(fault);
  parent.prepend(notice);
  let [newest, request, silentSeconds, heardAt, own, ended] = [null, 0, 0, new Date(), null, false];
  const isSilent = () => silentSeconds >= MOST_SILENT_SECONDS;

  function paint() {
    request = 0;
    const [content, buffers] = newest ?? [{}];
    const since = heardAt.toLocaleTimeString("en-GB");
    setText(notice, isSilent() ? `Not live: the kernel has not answered since ${since}. If it was restarted or shut down, run this cell again.` : "");
    setText(fault, content.fault ? `This widget cannot be refreshed. ${content.fault}` : "");
    if (newest && !content.fault) show({ ...content, silent: isSilent() }, buffers);
  }
  const repaint = () => (request ||= requestAnimationFrame(paint));

  function receive(content, buffers) {
    if (isSilent() || "number" in content) repaint();
    [silentSeconds, heardAt] = [0, new Date()];
    if ("heartbeat" in content && content.heartbeat !== newest?.[0].number) model.send({ hello: true });
    if (!("number" in content)) return;
    newest = [content, buffers];
    if (content.number % ACKNOWLEDGE_EVERY === 0) model.send({ acknowledge: content.number });
  }

  // Seconds are counted and not measured, so that a browser that was itself held up does not blame the kernel.
  const counting = setInterval(() => {
    if (isSilent()) return;
    silentSeconds = own?.comm_live === false ? MOST_SILENT_SECONDS : silentSeconds + 1;
    if (isSilent()) repaint();
  }, 1000);

  model.on("msg:custom", receive);
  model.send({ hello: true });
  model.widget_manager.get_model(model.get("own_id")).then(async (found) => {
    own = found;
    if ((await reviveMessages(own)) && !ended) model.send({ hello: true });
  });
  return () => {
    ended = true;
    model.off("msg:custom", receive);
    cancelAnimationFrame(request);
    clearInterval(counting);
    fault.remove();
    notice.remove();
  };
}

// A buffer may start anywhere in its message, and a typed array has to be aligned.
export const typed = (Kind, view) => new Kind(view.buffer.slice(view.byteOffset, view.byteOffset + view.byteLength));
