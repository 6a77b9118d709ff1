"""Libraries that come with an extra, and are imported only when they are needed."""

import importlib
from typing import Any

from geostreamz.messages import Error


def needed(module: str, extra: str) -> Any:
    """Import a module, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise Error(f'it needs {module}. Install that with: pip install "geostreamz[{extra}]"') from error
