"""The panels inside the widgets, found as the browser finds them: through the tree of widgets."""

import gc

import ipyleaflet
import ipywidgets

from geostreamz.service.deployment import Deployment
from tests.scenes import until


def canvas_of(live_map):
    return next(control.widget for control in live_map.controls if isinstance(control, ipyleaflet.WidgetControl))


def data_of(live_map):
    return canvas_of(live_map).layers[0].data


def panel_of(box):
    return box.children[0]


def watches_of(service):
    return Deployment.named(service.name).watches


def open_widgets():
    """Return the ids of the widgets that the page would still have."""
    return {found.model_id for found in gc.get_objects() if issubclass(type(found), ipywidgets.Widget) and found.comm}


def opened_card(live_map, chart=None, **key):
    """Click a fence or a track, and return its card."""
    canvas = canvas_of(live_map)
    canvas.snapshot()
    canvas.receive({"open": key, "chart": chart})
    return until(lambda: (card := canvas.snapshot().content["card"]) and card["key"] == key and card)
