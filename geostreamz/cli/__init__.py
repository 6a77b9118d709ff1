"""The command line."""

from geostreamz.cli.app import main

__all__ = ["main"]
