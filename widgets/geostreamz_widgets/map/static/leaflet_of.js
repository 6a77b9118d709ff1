// Finds the Leaflet map behind an ipyleaflet widget, which has no public way to it.

const POLL_MS = 50;

// Call found(map, mapModel) once `model.map_id` has a view whose container `suits`. Returns the function that gives up.
export function findLeaflet(model, suits, found) {
  let ended = false;
  async function check() {
    // While a reloaded tab restores its widgets, the map's model may not be there yet.
    const mapModel = await model.widget_manager.get_model(model.get("map_id")).catch(() => null);
    // A view that is still rendering may be waiting for the very widget that asks, so none is waited for.
    const views = await Promise.all(Object.values(mapModel?.views ?? {}).map((view) => Promise.race([view, null])));
    const map = views.find((view) => view?.obj && suits(view.obj.getContainer()))?.obj;
    if (ended) return;
    if (map) found(map, mapModel);
    else setTimeout(check, POLL_MS);
  }
  check();
  return () => (ended = true);
}
