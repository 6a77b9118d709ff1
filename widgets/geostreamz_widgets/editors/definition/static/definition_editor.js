import { html, setChildren, setText } from "../../../shared/static/dom.js";
import { code, ownKeys, table, tabs } from "../../../shared/static/parts.js";
import { draftLink } from "../../static/draft.js";
import { button, labelled, sentence, setChoices, setValue, textBox } from "../../../shared/static/inputs.js";
import { NUMBERS, fieldList } from "./definition_fields.js";
import { sampleControls } from "./definition_sample.js";

const ROLES = {
  track_id: ["Track id", ["string", ...NUMBERS]],
  time: ["Time", ["date"]],
  geometry: ["Geometry", ["geometry"]],
  x: ["X", NUMBERS],
  y: ["Y", NUMBERS],
  z: ["Z", NUMBERS],
};
const MOST_OFFERED = 8;

// The fields that may have a role, each with its dotted name. As by_path in form.py.
const byPath = (fields, lead = "") =>
  fields.flatMap((field) => [[field, lead + field.name], ...(field.type === "group" && !field.many ? byPath(field.members, `${lead}${field.name}.`) : [])]);

// The selects that give fields their roles. A field that takes a role takes a type that suits it.
function roleControls(link) {
  const crs = textBox({ size: 12, placeholder: "EPSG:4326", "aria-label": "CRS", "data-key": "crs" });
  crs.oninput = () => ((link.draft.crs = crs.value), link.edited({ typing: true }));
  const controls = { crs };
  const nodes = Object.entries(ROLES).map(([role, [label, types]]) => {
    const select = (controls[role] = html("select", { "aria-label": label, "data-key": role }));
    select.onchange = () => {
      link.draft[role] = select.value;
      const [field] = byPath(link.draft.fields).find(([{ id }]) => id === select.value) ?? [];
      if (field && !types.includes(field.type)) field.type = types === NUMBERS ? "double" : types[0];
      link.edited();
      link.rebuild();
    };
    return labelled(label, select);
  });
  const axes = html("div", { class: "gsz-axes" }, ...nodes.splice(3), labelled("CRS", crs));
  const problem = html("div", { class: "gsz-problem gsz-role-problem", role: "alert" });

  function build() {
    const { draft } = link;
    const fields = byPath(draft.fields).filter(([{ type }]) => type !== "group").map(([{ id }, name]) => [id, name]);
    for (const role of Object.keys(ROLES)) {
      const choices = [["", "None"], ...(role === "geometry" ? [["xy", "X and Y fields"]] : []), ...fields];
      setChoices(controls[role], choices, choices.some(([id]) => id === draft[role]) ? draft[role] : "").disabled = draft.owner !== "user";
    }
    setValue(crs, draft.crs);
    crs.readOnly = draft.owner !== "user";
    axes.hidden = draft.geometry !== "xy";
    node.hidden = !fields.length;
  }
  function show({ problems }) {
    for (const [role, control] of Object.entries(controls)) control.setAttribute("aria-invalid", role in problems);
    setText(problem, Object.keys(controls).filter((role) => role in problems).map((role) => sentence(problems[role].text)).join(" "));
    const playing = Object.keys(ROLES).filter((role) => role.length > 1 || link.draft.geometry === "xy");
    return Object.fromEntries(playing.map((role) => [link.draft[role], ROLES[role][0].toLowerCase()]));
  }
  const node = html("div", { class: "gsz-bar gsz-roles" }, ...nodes, axes, problem);
  return { node, build, show };
}

function render({ model, el }) {
  const root = ownKeys(html("div", { class: "gsz gsz-frame gsz-editor gsz-definition", role: "group", "aria-label": "Definition editor" }));
  const link = draftLink(model, root, { build, show });
  const name = textBox({ "aria-label": "Definition name", size: 16, "data-key": "name" });
  name.oninput = () => ((link.draft.name = name.value), link.edited({ typing: true }));
  const nameProblem = html("span", { class: "gsz-problem", role: "alert" });
  const owner = html("span", { class: "gsz-badge gsz-quiet gsz-clipped" });
  const count = html("span", { class: "gsz-badge gsz-warning" });
  const copy = button("Copy to edit", () => ((link.draft.owner = "user"), link.edited(), link.rebuild("name")));
  const infer = button("Infer again", () => link.send({ infer: true }), { title: "Replace these fields with those of the sample" });
  const sample = sampleControls(model, link.send);
  const roles = roleControls(link);
  const fields = fieldList(link, roles.build);
  const add = button("Add field", () => fields.add(), { "data-key": "add" });
  const unread = html("span", { class: "gsz-unread" });
  const adding = html("div", { class: "gsz-bar" }, add, unread);

  const [rows, rejects] = [table("Parsed rows", "No record of the sample passes."), table("Rejected records", "No record of the sample is rejected.")];
  const python = code("Python for this definition");
  const waiting = [0, 1, 2].map(() => html("div", { class: "gsz-empty" }));
  const panes = [rows, rejects, python];
  const results = tabs(Object.fromEntries(["Rows", "Rejected", "Python"].map((title, i) => [title, html("div", {}, panes[i].node, waiting[i])])));
  const { note, refusal, apply } = link.parts;
  const bar = html("div", { class: "gsz-bar" }, html("span", { class: "gsz-title" }, "Definition"), name, nameProblem, owner, count, html("span", { class: "gsz-grow" }), note, infer, copy, apply);
  root.append(bar, refusal, sample.node, roles.node, fields.node, adding, results.node);
  el.append(root);

  function build() {
    const [kind, ...source] = link.draft.owner.split(":");
    const locked = kind !== "user";
    setValue(name, link.draft.name);
    [name.readOnly, copy.hidden, adding.hidden] = [locked, !locked, locked];
    setText(owner, { user: "", input: "Inferred, read-only", step: `Derived by ${source.join(":")}, read-only` }[kind]);
    roles.build();
    fields.build();
  }

  function show(content) {
    sample.show(content.sample, content.files);
    fields.show(content, roles.show(content));
    name.setAttribute("aria-invalid", "name" in content.problems);
    setText(nameProblem, sentence(content.problems.name?.text));
    const problems = Object.keys(content.problems).length;
    setText(count, problems ? `${problems} to mend` : "");
    infer.hidden = !content.sample.open || link.draft.owner.startsWith("step:");
    const left = content.unread.slice(0, MOST_OFFERED).map((column) => button(`+ ${column}`, () => fields.add(column), { class: "gsz-small gsz-clipped", "aria-label": `Add ${column}` }));
    const others = content.unread.length - left.length;
    const quiet = (text) => html("span", { class: "gsz-quiet" }, text);
    setChildren(unread, left.length ? [quiet("Left out of the sample:"), ...left, quiet(others ? `and ${others} more` : "")] : []);

    rows.show(content.rows);
    rejects.show(content.rejects);
    python.show(content.python);
    const counted = (title, count) => results.rename(title, count === undefined ? title : `${title} (${count.toLocaleString("en")})`);
    counted("Rows", content.passed);
    counted("Rejected", content.rejected);
    const mend = link.draft.fields.length ? "Mend what is marked above to see this." : "This shows once there is a field.";
    const why = content.valid && !content.sample.problem ? "Open a file or paste some text to try this definition on it." : mend;
    [content.rows, content.rejects, content.python].forEach((has, i) => {
      [panes[i].node.hidden, waiting[i].hidden] = [!has, Boolean(has)];
      setText(waiting[i], why);
    });
  }
  return link.start();
}

export default { render };
