"""Inputs and outputs, with a package for each system. `gs.inputs` and `gs.outputs` list them."""
