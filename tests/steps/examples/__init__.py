"""Every step, set up to work on the events of `test_every_step.py`. Each module here lists some as `EXAMPLES`."""

import importlib
import pkgutil

EXAMPLES = [
    step
    for module in pkgutil.iter_modules(__path__, f"{__name__}.")
    for step in importlib.import_module(module.name).EXAMPLES
]
