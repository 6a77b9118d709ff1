import { html, setText } from "../../../shared/static/dom.js";
import { code, ownKeys, table, tabs } from "../../../shared/static/parts.js";
import { draftLink } from "../../static/draft.js";
import { button, newId, sentence } from "../../../shared/static/inputs.js";
import { linkLayer } from "./mapper_links.js";
import { targetRow } from "./mapper_target.js";

function render({ model, el }) {
  const root = ownKeys(html("div", { class: "gsz gsz-frame gsz-editor gsz-mapper", role: "group", "aria-label": "Field mapper" }));
  const link = draftLink(model, root, { build, show });
  let [sources, targets, chosen] = [new Map(), [], null];

  const sourceList = html("div", { class: "gsz-sources", role: "group", "aria-label": "Source fields" });
  const targetList = html("div", { role: "list", "aria-label": "Target fields" });
  const add = button("Add field", () => append(chosen === null ? [""] : [chosen]), { "data-key": "add" });
  const addAll = button("Add all unused", () => append([...sources.keys()].filter((name) => !sources.get(name).classList.contains("gsz-linked"))));
  const adding = html("div", { class: "gsz-mapper-add" }, add, addAll, html("span", { class: "gsz-quiet" }, "or drop a source field here"));
  const board = html("div", { class: "gsz-mapper-board" }, sourceList, html("div"), html("div", {}, targetList, adding));
  const curves = linkLayer(board);
  board.append(curves.node);
  const [sourceTitle, targetTitle] = [0, 1].map(() => html("span", { class: "gsz-clipped" }));
  const hint = html("span", { class: "gsz-quiet gsz-grow gsz-clipped", role: "status" });
  const accept = button("", () => {
    for (const rule of link.draft.rules) {
      const text = link.content.rows[rule.id]?.suggestion;
      if (text) Object.assign(rule, { kind: "field", text });
    }
    link.edited();
    link.rebuild(`${link.draft.rules[0].id} takes`);
  }, { hidden: "" });
  const counts = html("span", { class: "gsz-badge gsz-warning" });
  const problem = html("div", { class: "gsz-error", role: "alert" });

  const [before, after] = [table("Rows before", "No rows."), table("Rows after", "The mapped rows show here.")];
  const [rejects, python] = [table("Rejected rows", "No row of the sample is rejected."), code("Python for this mapping")];
  const sampleNote = html("span", { class: "gsz-quiet gsz-grow" });
  const reload = button("Reload rows", () => link.send({ reload: true }), { class: "gsz-small" });
  const half = (title, node) => html("div", {}, html("span", { class: "gsz-heading" }, title), node);
  const pair = html("div", { class: "gsz-mapper-pair" }, half("Before", before.node), half("After", after.node));
  const results = tabs({ Rows: html("div", {}, pair, html("div", { class: "gsz-mapper-foot" }, sampleNote, reload)), Rejected: rejects.node, Python: python.node });
  const { note, refusal, apply } = link.parts;
  root.append(
    html("div", { class: "gsz-bar" }, html("span", { class: "gsz-title" }, "Map fields"), counts, hint, note, accept, apply),
    refusal,
    problem,
    html("div", { class: "gsz-mapper-head gsz-heading" }, sourceTitle, html("span"), targetTitle),
    html("div", { class: "gsz-scroll gsz-mapper-scroll" }, board),
    results.node,
  );
  el.append(root);
  root.onkeydown = (event) => {
    if (event.key !== "Escape" || chosen === null) return;
    sources.get(chosen).focus();
    choose(null);
  };
  board.onkeydown = (event) => {
    const by = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    const column = [[...sources.values()], ports()].find((nodes) => nodes.includes(event.target));
    if (!by || !column) return;
    event.preventDefault();
    column[column.indexOf(event.target) + by]?.focus();
  };

  const ports = () => [...targetList.querySelectorAll(".gsz-port"), ...(adding.hidden ? [] : [add])];

  function choose(name) {
    chosen = name;
    for (const [sourceName, node] of sources) node.setAttribute("aria-pressed", sourceName === name);
    root.classList.toggle("gsz-choosing", name !== null);
    setText(hint, name === null ? "Drag or click to link." : `Choose the target for ${name}. Esc cancels.`);
  }

  function pick(rule) {
    const name = chosen;
    if (name === null) return false;
    Object.assign(rule, { kind: "field", text: name, name: rule.name || name });
    choose(null);
    link.edited();
    link.rebuild(`source ${name}`);
    return true;
  }

  function append(names) {
    const rules = names.map((name) => ({ id: newId(), name, kind: name ? "field" : "auto", text: name }));
    if (!rules.length) return;
    link.draft.rules.push(...rules);
    choose(null);
    link.edited();
    link.rebuild(`${rules[0].id} name`);
  }

  function source({ name, type, role }) {
    const node = button("", (event) => {
      if (node.dragged) return;
      choose(chosen === name ? null : name);
      // A click with no pointer came from the keyboard, which goes on among the targets.
      if (chosen !== null && !event.detail) (targetList.querySelector(".gsz-port:not(.gsz-linked)") ?? ports()[0])?.focus();
    }, { class: "gsz-source", "data-key": `source ${name}`, "aria-label": `Link from ${name}` });
    node.example = html("span", { class: "gsz-quiet gsz-clipped gsz-example" });
    node.append(html("span", { class: "gsz-clipped", title: name }, name), html("span", { class: "gsz-badge" }, role), html("span", { class: "gsz-quiet gsz-clipped gsz-type" }, type), node.example, html("span", { class: "gsz-dot" }));
    curves.draggable(node, (under) => {
      const row = under?.closest(".gsz-target");
      if (row && targetList.contains(row)) choose(name), pick(row.rule);
      else if (adding.contains(under)) append([name]);
    });
    return [name, node];
  }

  function build() {
    const { content, draft } = link;
    if (!sources.size) {
      sources = new Map(content.sources.map(source));
      sourceList.append(...sources.values());
      choose(null);
    }
    targets = draft.rules.map((rule) => targetRow(link, rule, pick));
    targetList.replaceChildren(...targets.map(({ node }) => node));
    adding.hidden = content.targetName !== null;
    setText(sourceTitle, `Source: ${content.sourceName}`);
    setText(targetTitle, content.targetName === null ? "Target: the fields that you add" : `Target: ${content.targetName}`);
  }

  function show(content) {
    const links = targets.flatMap((row) => row.show(content));
    for (const { name, example } of content.sources) {
      sources.get(name).classList.toggle("gsz-linked", links.some((curve) => curve.name === name && curve.kind !== "gsz-suggested"));
      setText(sources.get(name).example, example);
    }
    curves.show(links.map((curve) => ({ ...curve, from: sources.get(curve.name) })));
    const count = (key) => Object.values(content.rows).filter((row) => row[key]).length;
    setText(counts, [["unmapped", "unmapped"], ["loss", "lossy"]].filter(([key]) => count(key)).map(([key, word]) => `${count(key)} ${word}`).join(", "));
    accept.hidden = !count("suggestion");
    setText(accept, count("suggestion") === 1 ? "Accept 1 suggestion" : `Accept ${count("suggestion")} suggestions`);
    setText(problem, sentence(content.problem));

    // Half-typed expressions are invalid, so the last good rows stay, dimmed, and nothing jumps.
    before.show(content.before);
    if (content.valid || !targets.length) after.show(content.after), rejects.show(content.rejects);
    for (const { node } of [after, rejects]) node.classList.toggle("gsz-stale", !content.valid && Boolean(node.querySelector("td")));
    results.rename("Rejected", content.valid ? `Rejected (${content.rejected.toLocaleString("en")})` : "Rejected");
    python.show(content.python || `# ${targets.length ? "Mend what is marked above" : "Add a target field"} to see the code.`);
    setText(sampleNote, content.sampleNote);
    reload.hidden = !content.reloads;
  }

  const stop = link.start();
  return () => (stop(), curves.stop());
}

export default { render };
