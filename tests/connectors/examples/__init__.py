"""Every connector, with options set. Each module here lists some as `EXAMPLES`. None is ever started."""

import importlib
import pkgutil

EXAMPLES = [
    connector
    for module in pkgutil.iter_modules(__path__, f"{__name__}.")
    for connector in importlib.import_module(module.name).EXAMPLES
]
