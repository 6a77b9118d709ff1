// The line under the Designer's graph. It has the first problem, or else what Apply would reset, or else a note.
import { html, setText } from "../../shared/static/dom.js";
import { button, sentence } from "../../shared/static/inputs.js";

// `onShow` hears the key of the element whose problem is to be seen. Returns {node, show(snapshot)}.
export function problemBar(tools, onShow) {
  const text = html("span", { class: "gsz-grow", role: "status" });
  let wanted = null;
  const go = button("Show", () => onShow(wanted), { hidden: "" });
  const node = html("div", { class: "gsz-problem-bar" }, text, go, html("span", { class: "gsz-row gsz-zoom" }, ...tools));

  function show({ graph, form, obstacle, resets, note }) {
    const troubled = graph.nodes.filter((card) => card.problem && card.state !== "waiting");
    const first = troubled.find((card) => card.key === form?.key) ?? troubled[0] ?? graph.nodes.find((card) => card.problem);
    const unread = graph.nodes.filter((card) => card.unread && card.kind === "step").map((card) => card.name);
    const others = troubled.length > 1 ? ` (${troubled.length - 1} more ${troubled.length > 2 ? "elements need" : "element needs"} attention.)` : "";
    const [level, words] = [
      ["note", note],
      ["problem", first && `${first.name}: ${sentence(first.problem)}${others}`],
      ["problem", obstacle && sentence(obstacle)],
      ["warning", resets.length && `On Apply, ${resets.join(" ")}`],
      ["note", unread.length && `No output reads ${unread.join(", ")}, so ${unread.length > 1 ? "they do" : "it does"} not run.`],
      ["note", graph.nodes.length ? "No problems." : " "],
    ].find(([, said]) => said);
    node.dataset.level = level;
    setText(text, (text.title = words));
    [wanted, go.hidden] = [first?.key, !first];
  }
  return { node, show };
}
