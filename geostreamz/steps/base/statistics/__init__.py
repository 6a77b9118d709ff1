"""Statistics of expressions, kept in cells. A pane is a group of cells that are cleared together."""
