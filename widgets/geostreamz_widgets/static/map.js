// Finds the Leaflet map that this widget's control is on. ipyleaflet has no public way to it.
import { Overlay } from "./overlay.js";

const POLL_MS = 50;

async function leafletAround(el, mapModel) {
  // A view that is still rendering may be waiting for this very widget, so none is waited for.
  const views = await Promise.all(Object.values(mapModel.views).map((view) => Promise.race([view, null])));
  return views.find((view) => view?.obj?.getContainer().contains(el))?.obj;
}

function render({ model, el }) {
  let overlay = null;
  let mapModel = null;
  let ended = false;

  function end() {
    ended = true;
    overlay?.remove();
    mapModel?.off("change:controls", endIfTakenOff);
  }

  // A WidgetControl never disposes of its widget's view.
  function endIfTakenOff() {
    if (!mapModel.get("controls").some((control) => control.get("widget")?.get("map_id") === mapModel.model_id)) end();
  }

  async function attach() {
    mapModel = await model.widget_manager.get_model(model.get("map_id"));
    const map = await leafletAround(el, mapModel);
    if (ended) return;
    if (!map) return void setTimeout(attach, POLL_MS);
    el.closest(".leaflet-control").style.display = "none";
    overlay = new Overlay(model, map);
    map.on("unload", end);
    mapModel.on("change:controls", endIfTakenOff);
  }

  attach();
  return end;
}

export default { render };
