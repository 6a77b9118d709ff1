"""The editor of definitions."""

from geostreamz_widgets.definition_editor.editor import DefinitionEditor

__all__ = ["DefinitionEditor"]
