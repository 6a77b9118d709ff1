"""The editor of a generator."""

from geostreamz_widgets.generator_panel.editor import GeneratorPanel

__all__ = ["GeneratorPanel"]
