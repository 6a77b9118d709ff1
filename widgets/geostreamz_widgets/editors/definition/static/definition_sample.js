// The controls that choose a sample: a file or pasted text, its format, and where its records are.
import { html, setChildren, setText } from "../../../shared/static/dom.js";
import { button, keepingFocus, labelled, newId, sentence, setChoices, textBox } from "../../../shared/static/inputs.js";
import { fileBrowser } from "../../../shared/static/file_browser.js";

const FORMATS = {
  csv: "CSV", tsv: "TSV", json: "JSON", jsonl: "JSON Lines", geojson: "GeoJSON", esri_json: "Esri JSON", parquet: "Parquet",
  xml: "XML", georss: "GeoRSS", gpx: "GPX", gtfs_realtime: "GTFS Realtime", nmea: "NMEA", simulator: "GeoEvent Simulator",
  excel: "Excel", geopackage: "GeoPackage", shapefile: "Shapefile", flatgeobuf: "FlatGeobuf", file_geodatabase: "File Geodatabase",
  kml: "KML", zip: "Zip", osmand: "OsmAnd", owntracks: "OwnTracks", sbs: "ADS-B (SBS)", aircraft_json: "ADS-B (aircraft.json)",
  cot: "Cursor-on-Target", cap: "CAP", gbfs: "GBFS vehicles", gbfs_stations: "GBFS stations",
};
const TABLES = ["csv", "tsv"];
const OPTIONS = {
  delimiter: ["Delimiter", "found", 6, TABLES],
  sheet: ["Sheet", "found", 14, ["excel"]],
  layer: ["Layer", "found", 14, ["geopackage", "file_geodatabase", "kml"]],
  file: ["File in the zip", "found", 14, ["zip"]],
  skip: ["Lines to skip", "found", 6, [...TABLES, "excel"]],
  columns: ["Column names", "from the header", 22, [...TABLES, "excel"]],
  encoding: ["Encoding", "found", 9, [...TABLES, "json", "jsonl", "geojson"]],
};

export function sampleControls(model, send) {
  const files = html("datalist", { id: newId() });
  const path = textBox({ list: files.id, "aria-label": "Sample file", class: "gsz-grow" });
  const open = () => send({ path: path.value });
  const browser = fileBrowser(model, path, open);
  path.oninput = (event) => {
    const picked = (event.inputType ?? "insertReplacementText") === "insertReplacementText";
    if (picked && !path.value.endsWith("/")) open();
    else send({ typing: path.value });
  };
  path.addEventListener("keydown", (event) => event.key === "Enter" && open());

  const text = html("textarea", { rows: 5, spellcheck: false, "aria-label": "Sample text", placeholder: "CSV with a header, JSON, or JSON Lines" });
  const pasting = html("div", { class: "gsz-bar gsz-paste", hidden: "" }, text, button("Read text", () => send({ text: text.value })));

  let [shown, records] = [{}, ""];
  const type = html("select", { "aria-label": "Format" });
  const boxes = Object.entries(OPTIONS).map(([name, [label, placeholder, size, types]]) => {
    const box = textBox({ placeholder, size });
    return { name, types, box, node: labelled(label, box) };
  });
  const chosen = () => send({ format: { type: type.value, records, ...Object.fromEntries(boxes.map(({ name, box }) => [name, box.value])) } });
  const formatting = html("div", { class: "gsz-bar", hidden: "" }, labelled("Format", type), ...boxes.map(({ node }) => node));
  formatting.onchange = ({ target }) => (target === type && !type.value ? send({ format: {} }) : chosen());

  function discloser(title, pane, first) {
    const toggle = button(title, () => {
      pane.hidden = !pane.hidden;
      toggle.setAttribute("aria-expanded", !pane.hidden);
      if (!pane.hidden) first.focus();
    }, { "aria-expanded": false });
    return toggle;
  }
  const formatToggle = discloser("Format", formatting, type);
  const reload = button("Reload", () => send({ reload: true }), { title: "Take the sample from the flow again" });
  const tree = html("div", { class: "gsz-scroll gsz-grow", role: "radiogroup", "aria-label": "Where the records are" });
  const places = html("div", { class: "gsz-bar gsz-places", hidden: "" }, html("span", { class: "gsz-heading" }, "Records"), tree);
  const problem = html("div", { class: "gsz-error", role: "alert" });
  const bar = html("div", { class: "gsz-bar" }, html("span", { class: "gsz-heading" }, "Sample"), path, files, browser.button, button("Open", open), reload, discloser("Paste text", pasting, text), formatToggle, browser.node);
  const node = html("div", { class: "gsz-sample" }, bar, pasting, formatting, places, problem);

  function place({ keys, records: count }) {
    const value = keys.join(".");
    const radio = html("input", { type: "radio", name: files.id, "data-key": `place ${value}` });
    radio.checked = value === records;
    radio.onchange = () => ((records = value), chosen());
    const holds = count === null ? "one object" : `${count.toLocaleString("en")}${count >= 10000 ? " or more" : ""} ${count === 1 ? "object" : "objects"}`;
    const row = html("label", {}, radio, keys.at(-1) ?? "The whole document", html("span", { class: "gsz-quiet" }, holds));
    row.style.marginLeft = `${18 * keys.length}px`;
    return row;
  }

  function show(sample, suggested) {
    const changed = (name) => JSON.stringify(sample[name]) !== JSON.stringify(shown[name]);
    const fill = (box, value) => box === document.activeElement || (box.value = value);
    setChildren(files, suggested.map((value) => html("option", { value })));
    if (changed("path") || changed("label")) fill(path, sample.path);
    path.placeholder = sample.label || "The path of a file, such as CSV, Excel, JSON or GeoPackage";
    path.setAttribute("aria-invalid", Boolean(sample.problem && sample.path && !sample.open));
    if (changed("format") || changed("type") || changed("places")) {
      records = sample.format.records;
      setChoices(type, [["", "Automatic"], ...Object.entries(FORMATS)], sample.format.type);
      for (const { name, types, box, node } of boxes) (node.hidden = !types.includes(sample.type)), fill(box, sample.format[name]);
      keepingFocus(tree, () => tree.replaceChildren(...sample.places.map(place)));
    }
    const said = [FORMATS[sample.type] ?? sample.type, sample.format.sheet, sample.format.encoding].filter(Boolean);
    setText(formatToggle, sample.type ? `Format: ${said.join(", ")}` : "Format");
    formatToggle.hidden = !sample.hasFormat;
    if (!sample.hasFormat && !formatting.hidden) formatToggle.click();
    reload.hidden = !sample.reloads;
    places.hidden = sample.places.length < 2;
    setText(problem, sentence(sample.problem));
    shown = sample;
  }
  return { node, show };
}
