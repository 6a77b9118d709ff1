"""Sources: the inputs of a run."""
