"""Tasks: the steps and outputs of a run."""
