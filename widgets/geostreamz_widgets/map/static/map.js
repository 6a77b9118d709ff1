// Lays an overlay on the Leaflet map that this widget's control is on.
import { findLeaflet } from "./leaflet_of.js";
import { Overlay } from "./overlay.js";

function render({ model, el }) {
  const undo = [];
  const end = () => undo.splice(0).forEach((undoOne) => undoOne());

  function attach(map, mapModel) {
    // A WidgetControl never disposes of its widget's view.
    function endIfTakenOff() {
      if (!mapModel.get("controls").some((control) => control.get("widget")?.get("map_id") === mapModel.model_id)) end();
    }
    el.closest(".leaflet-control").style.display = "none";
    const overlay = new Overlay(model, map);
    map.on("unload", end);
    mapModel.on("change:controls", endIfTakenOff);
    undo.push(() => overlay.remove(), () => mapModel.off("change:controls", endIfTakenOff));
  }

  undo.push(findLeaflet(model, (container) => container.contains(el), attach));
  return end;
}

export default { render };
