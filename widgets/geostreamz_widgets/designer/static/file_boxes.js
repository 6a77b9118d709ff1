// The boxes under the Designer's toolbar that save a service file, and open one or import a GeoEvent export.
import { html, setText } from "../../shared/static/dom.js";
import { fileBrowser } from "../../shared/static/file_browser.js";
import { button, sentence, textBox } from "../../shared/static/inputs.js";

// Returns {node, path, show(snapshot)}. `show` returns the kernel's answer to it, once.
function fileBox(channel, action, title, attributes) {
  const beside = `:${action}`;
  const path = textBox({ class: "gsz-grow", ...attributes });
  const note = html("div", { role: "status", class: "gsz-save-note" });
  const submit = (more) => ((isAsking = true), channel.send({ do: action, path: path.value, beside, ...more }));
  const replace = button(action === "save" ? "Replace it" : "Replace them", () => submit({ replace: true }), { hidden: "" });
  const browser = fileBrowser(channel.model, path, action === "save" ? () => path.oninput() : submit, { saving: action === "save" });
  const node = html("form", { class: "gsz-bar gsz-drawer", hidden: "" }, title, path, browser.button, html("button", { class: "gsz-primary" }, sentence(`${action} `).trim()), replace, browser.node, note);
  let isAsking = false;
  path.oninput = () => (replace.hidden = true);
  node.onsubmit = (event) => (event.preventDefault(), submit());

  function show(now) {
    if (now.unsaved && action === "save" && replace.hidden && !note.classList.contains("gsz-problem")) setText(note, "");
    if (!isAsking || !channel.isCurrent(now)) return null;
    isAsking = false;
    setText(note, sentence(now.refused[beside] ?? "") || (now.answer.note ?? ""));
    note.classList.toggle("gsz-problem", beside in now.refused);
    path.setAttribute("aria-invalid", beside in now.refused);
    replace.hidden = !now.answer.confirm;
    return now.answer;
  }
  return { node, path, submit, show };
}

export function saveBox(channel) {
  const box = fileBox(channel, "save", "Save as", { "aria-label": "Path of the service file" });
  let offered = null;
  function show(now) {
    if (offered !== (offered = now.path || `${now.name}.yaml`)) box.path.value = offered;
    box.show(now);
  }
  return { node: box.node, show };
}

export function openBox(channel, onOpened) {
  const box = fileBox(channel, "open", "Open", { "aria-label": "Path of the file to open", placeholder: "A service file, or the XML export of a GeoEvent Server" });
  const services = html("div", { class: "gsz-imported", role: "group", "aria-label": "Imported services" });
  box.node.append(services);
  function show(now) {
    const answer = box.show(now);
    if (answer?.opened) onOpened();
    if (!answer?.services) return;
    services.replaceChildren(...answer.services.map(([name, path, state]) =>
      button(state ? `${name} (${state})` : name, () => ((box.path.value = path), box.submit()))));
  }
  return { node: box.node, show };
}
