// The list of fences beside the editor's map, and the form of the selected one.
import { html, setChildren, setText } from "../../../shared/static/dom.js";
import { button, datePicker, newId, textBox, zoneList } from "../../../shared/static/inputs.js";

const TIME = "When the fence is active, such as 2026-07-04 20:00";
const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);

export function fenceList(send, onChoose) {
  const id = newId();
  const search = html("input", { type: "search", placeholder: "Filter: a word, or depth=12", "aria-label": "Filter fences" });
  const box = html("div", { class: "gsz-fence-list", role: "listbox", tabindex: 0, "aria-label": "Fences" });
  const empty = html("div", { class: "gsz-empty" });
  const total = html("div", { class: "gsz-quiet gsz-fence-total" });
  let [keys, at] = [[], -1];

  function choose(index) {
    if (!keys[index]) return;
    at = index;
    onChoose();
    send("select", { key: keys[index] });
  }
  search.oninput = () => send("search", { text: search.value });
  box.onclick = ({ target }) => choose([...box.children].indexOf(target.closest("[role=option]")));
  box.onkeydown = (event) => {
    const next = { ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: keys.length - 1 }[event.key];
    if (next === undefined) return;
    event.preventDefault();
    choose(next);
  };

  function show({ rows, matching, count, selected }, answer) {
    if (answer?.to === "draw") search.value = "";
    keys = rows.map((row) => row.slice(0, 2));
    at = keys.findIndex((key) => same(key, selected?.key));
    const top = box.scrollTop;
    setChildren(box, rows.map(([category, name, kind], i) =>
      html("div", { role: "option", id: `${id}-${i}`, "aria-selected": i === at, "data-shape": kind, title: `${category}/${name}, a ${kind}` },
        html("span", {}, name), html("span", { class: "gsz-quiet" }, category))));
    box.setAttribute("aria-activedescendant", at < 0 ? "" : `${id}-${at}`);
    [box.hidden, empty.hidden, search.hidden] = [!rows.length, rows.length > 0, !count];
    setText(empty, count ? "No fence matches." : "No fences yet. Draw one on the map, or import a file below.");
    const all = `${count.toLocaleString("en")} fence${count === 1 ? "" : "s"}`;
    setText(total, !count ? "" : rows.length === count ? all : `${rows.length} of ${all}${matching > rows.length ? ". Filter to find the rest." : ""}`);
    box.scrollTop = top;
    // After the form below has taken its room.
    if (answer) queueMicrotask(() => {
      const row = box.children[at];
      if (row) box.scrollTop = Math.min(row.offsetTop, Math.max(top, row.offsetTop + row.offsetHeight - box.clientHeight));
    });
  }
  return { node: html("div", { class: "gsz-fence-browser" }, search, box, empty, total), show };
}

// A box for each attribute of the collection, and a way to add one. Returns {node, show}.
function attributeList(set) {
  const [rows, problem] = [html("div", { class: "gsz-fence-attributes" }), html("div", { class: "gsz-problem", role: "alert" })];
  const [name, value] = [["Attribute", "New attribute's name"], ["Value", "New attribute's value"]].map(([placeholder, label]) => textBox({ placeholder, "aria-label": label }));
  const add = () => set(name.value, value.value);
  value.onkeydown = ({ key }) => key === "Enter" && add();
  let [boxes, shown] = [new Map(), new Map()];

  function show(attributes, answer, another) {
    if (!same(attributes.map(([title]) => title), [...boxes.keys()])) {
      boxes = new Map(attributes.map(([title]) => [title, Object.assign(textBox(), { onchange: ({ target }) => set(title, target.value) })]));
      rows.replaceChildren(...[...boxes].map(([title, box]) => html("label", { title }, html("span", { class: "gsz-quiet" }, title), box)));
      shown = new Map();
    }
    // What is being typed stays, and so does a value that was refused.
    for (const [title, text] of attributes) if (another || text !== shown.get(title)) boxes.get(title).value = text;
    shown = new Map(attributes);
    if (another || answer?.to === "attribute") setText(problem, (!another && answer.problem) || "");
    if (boxes.has(name.value.trim()) && answer?.to === "attribute" && !answer.problem) name.value = value.value = "";
  }
  const adding = html("div", { class: "gsz-fence-row" }, name, value, button("Add", add, { "aria-label": "Add the attribute" }));
  return { node: html("div", { class: "gsz-fence-attributes" }, rows, problem, adding), show };
}

export function fenceForm(send) {
  const suggestions = html("datalist", { id: newId() });
  const zones = zoneList();
  const inputs = {
    name: html("input", { type: "text" }),
    category: html("input", { type: "text", list: suggestions.id }),
    radius: html("input", { type: "number", min: 0, step: "any" }),
    active_from: html("input", { type: "text", placeholder: "Always", title: TIME }),
    active_until: html("input", { type: "text", placeholder: "Always", title: TIME }),
    hours: html("input", { type: "text", placeholder: "as Mo-Fr 08:00-18:00" }),
    timezone: html("input", { type: "text", list: zones.id }),
    floor: html("input", { type: "text", placeholder: "None, or as 50m" }),
    ceiling: html("input", { type: "text", placeholder: "None, or as 400ft" }),
  };
  const titles = { name: "Name", category: "Category", radius: "Radius (m)", active_from: "From (UTC)", active_until: "Until (UTC)", hours: "Hours", timezone: "Time zone", floor: "Floor", ceiling: "Ceiling" };
  const [labels, problems] = [{}, {}];
  for (const [name, input] of Object.entries(inputs)) {
    problems[name] = html("div", { class: "gsz-problem", role: "alert", id: newId() });
    const label = html("label", {}, html("span", { class: "gsz-quiet" }, titles[name]), input);
    labels[name] = name.startsWith("active") ? html("div", { class: "gsz-fence-row" }, label, datePicker(input, `Choose when it ${name === "active_from" ? "begins" : "ends"}`)) : label;
    input.setAttribute("aria-describedby", problems[name].id);
  }
  const facts = html("div", { class: "gsz-fence-facts" });
  const attributes = attributeList((name, text) => send("attribute", { key: fence.key, name, text }));
  const remove = html("button", { type: "button" }, "Delete fence");
  const node = html("div", { class: "gsz-fence-form", role: "group", "aria-label": "Selected fence", hidden: "" },
    ...Object.keys(inputs).flatMap((name) => [labels[name], problems[name]]), facts, attributes.node, remove, suggestions, zones);
  let [fence, shown] = [null, {}];

  for (const about of ["name", "category"]) {
    inputs[about].onchange = () => {
      const [category, name] = fence.key;
      const wanted = { name, category, [about]: inputs[about].value };
      send("rename", { about, key: fence.key, ...wanted });
    };
  }
  inputs.radius.onchange = () => {
    const circle = [...fence.shape.circle.slice(0, 2), Number(inputs.radius.value)];
    send("reshape", { about: "radius", key: fence.key, shape: { circle } });
  };
  for (const about of ["active_from", "active_until", "hours", "timezone", "floor", "ceiling"]) {
    const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
    inputs[about].onchange = () => send("limit", { about, key: fence.key, text: inputs[about].value, zone });
  }
  remove.onclick = () => send("delete", { key: fence.key });

  function show({ selected, categories }, answer) {
    const another = !same(selected?.key, fence?.key) && !["name", "category"].includes(answer?.to);
    fence = selected;
    if (!fence && node.contains(document.activeElement)) node.parentNode.querySelector("[role=listbox]").focus();
    node.hidden = !fence;
    if (!fence) return;
    const values = { name: fence.key[1], category: fence.key[0], radius: String(fence.shape.circle?.[2] ?? ""), ...fence.limits };
    for (const [name, input] of Object.entries(inputs)) {
      // What is being typed stays, and so does a value that was refused.
      const settled = another || values[name] !== shown[name] || (answer?.to === name && !answer.problem);
      labels[name].hidden = !(name in values);
      if (settled) input.value = values[name] ?? "";
      if (settled || answer?.to === name) setText(problems[name], (answer?.to === name && answer.problem) || "");
      input.setAttribute("aria-invalid", Boolean(problems[name].textContent));
    }
    shown = values;
    attributes.show(fence.attributes, answer, another);
    labels.radius.hidden = !fence.shape.circle;
    labels.timezone.hidden ||= !values.hours && !values.timezone;
    setChildren(suggestions, categories.map((value) => html("option", { value })));
    setChildren(facts, fence.facts.flatMap(([name, value]) => [html("span", { class: "gsz-quiet", title: name }, name), html("span", { title: value }, value)]));
    if (answer?.to === "draw" && !answer.problem) inputs.name.focus({ preventScroll: true }), inputs.name.select();
  }
  return { node, show };
}
