"""A service as a flow graph that is edited with the mouse and the keyboard."""

from geostreamz_widgets.designer.widget import Designer

__all__ = ["Designer"]
