import { html, setChildren } from "../../shared/static/dom.js";
import { alertList } from "./alerts.js";
import { whole } from "./figures.js";
import { flowChart } from "./flow_chart.js";
import { ownKeys, table, tabs } from "../../shared/static/parts.js";
import { subscribe } from "../../shared/static/snapshots.js";

function render({ model, el }) {
  const tables = {
    counts: table("Counts", "Counts appear when the service starts."),
    events: table("Latest events", "No event has left this element yet."),
    rejects: table("Rejects", "Nothing has been rejected."),
    health: table("Health", "Inputs and outputs appear when the service starts."),
    workers: table("Workers", "The service has not run on a cluster."),
    notices: table("Notices", "The service has had nothing to say."),
  };
  const element = html("select", { "aria-label": "Element" });
  element.onchange = () => model.send({ choose: element.value });
  const chart = flowChart((name) => {
    model.send({ choose: name });
    panes.choose("Latest events");
  });
  const alerts = alertList((message) => model.send(message));
  const panes = tabs({
    Flow: chart.node,
    Alerts: alerts.node,
    Counts: tables.counts.node,
    "Latest events": html("div", {}, html("label", { class: "gsz-bar" }, "Newest first, from", element), tables.events.node),
    Rejects: tables.rejects.node,
    Health: tables.health.node,
    Workers: tables.workers.node,
    Notices: tables.notices.node,
  });
  ownKeys(el).classList.add("gsz", "gsz-inside");
  el.append(panes.node);

  return subscribe(model, el, (now) => {
    chart.show(now.silent ? { ...now.graph, links: now.graph.links.map((link) => ({ ...link, rate: null, rows: null })) } : now.graph);
    for (const [name, view] of Object.entries(tables)) view.show(now[name]);
    setChildren(element, now.graph.nodes.map(({ name }) => html("option", { value: name }, name)));
    if (document.activeElement !== element) element.value = now.chosen;
    panes.offer("Alerts", Boolean(now.alerts));
    if (now.alerts) alerts.show(now.alerts, now.silent);
    const waiting = now.alerts?.waiting > now.alerts?.rows.length ? `${now.alerts.rows.length}+` : now.alerts?.waiting;
    panes.rename("Alerts", waiting ? `Alerts (${waiting})` : "Alerts");
    panes.rename("Rejects", now.rejected ? `Rejects (${whole.format(now.rejected)})` : "Rejects");
  });
}

export default { render };
