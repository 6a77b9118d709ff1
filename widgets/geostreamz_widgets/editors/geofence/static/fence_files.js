// The editor's forms that import and save a file.
import { html, setText } from "../../../shared/static/dom.js";
import { fileBrowser } from "../../../shared/static/file_browser.js";
import { setChoices } from "../../../shared/static/inputs.js";

const MOST_UPLOADED_MB = 7; // as text, that is within the 10 MiB of one message to Jupyter

const field = (title, input) => html("label", {}, html("span", { class: "gsz-quiet" }, title), input);
const text = (placeholder) => html("input", { type: "text", placeholder, spellcheck: false });

function form(path, parts, onSubmit) {
  const note = html("div", { class: "gsz-fence-note", role: "status" });
  const node = html("form", { class: "gsz-fence-file" }, ...parts, note);
  node.onsubmit = (event) => (event.preventDefault(), onSubmit());
  function tell({ problem, done }) {
    setText(note, problem ?? done ?? "");
    note.classList.toggle("gsz-problem", Boolean(problem));
    path.setAttribute("aria-invalid", Boolean(problem));
  }
  return { node, tell };
}

export function fenceFiles(model, send) {
  const source = text("GeoJSON, Shapefile, GeoPackage, KML or zip");
  const choices = { name: html("select"), category: html("select"), crs: text("the file's"), layer: text("the only one") };
  const options = () => Object.fromEntries(Object.entries(choices).map(([name, input]) => [name, input.value]));
  const askColumns = () => send("columns", { path: source.value, layer: choices.layer.value });
  function showColumns(columns) {
    for (const list of [choices.name, choices.category]) {
      setChoices(list, [["", "Automatic"], ...columns.map((name) => [name, name])], columns.includes(list.value) ? list.value : "");
    }
  }
  showColumns([]);
  source.onchange = choices.layer.onchange = askColumns;
  const browser = fileBrowser(model, source, askColumns);
  const picker = html("input", { type: "file", accept: ".geojson,.json,.gpkg,.kml,.kmz,.zip,.gz", hidden: "" });
  const upload = html("button", { type: "button" }, "Upload…");
  const titles = { name: "Name column", category: "Category column", crs: "CRS", layer: "Layer" };
  const importing = form(source, [
    field("File to import", source), browser.button, html("button", { class: "gsz-primary" }, "Import file"), upload, picker, browser.node,
    html("div", { class: "gsz-fence-choices" }, ...Object.keys(titles).map((name) => field(titles[name], choices[name]))),
  ], () => {
    importing.tell({ done: "Reading…" });
    send("import", { path: source.value, options: options() });
  });
  upload.onclick = () => picker.click();
  picker.onchange = () => {
    const [file] = picker.files;
    picker.value = "";
    if (file.size > MOST_UPLOADED_MB * 1e6) {
      return importing.tell({ problem: `${file.name} is over ${MOST_UPLOADED_MB} MB. Upload it in Jupyter's file browser, and give its path.` });
    }
    const reader = new FileReader();
    reader.onload = () => send("import", { path: file.name, content: reader.result.split(",")[1] ?? "", options: options() });
    reader.onerror = () => importing.tell({ problem: `${file.name} could not be read.` });
    reader.readAsDataURL(file);
    importing.tell({ done: "Reading…" });
  };

  const target = text("fences.gpkg or fences.geojson");
  const replace = html("button", { type: "button", hidden: "" }, "Replace it");
  const folders = fileBrowser(model, target, () => target.oninput(), { saving: true });
  const saving = form(target, [field("File to save", target), folders.button, html("button", { class: "gsz-primary" }, "Save file"), replace, folders.node],
    () => send("save", { path: target.value }));
  target.oninput = () => ((replace.hidden = true), saving.tell({}));

  let offered = null;
  function show({ path }, answer) {
    if (offered !== (offered = path)) target.value = path;
    if (answer?.columns) showColumns(answer.columns);
    if (answer?.to === "import") importing.tell(answer);
    if (answer?.to !== "save") return;
    saving.tell(answer);
    replace.hidden = !answer.exists;
    replace.onclick = () => send("save", { path: answer.exists, replace: true });
  }
  return { importing: importing.node, saving: saving.node, show };
}
