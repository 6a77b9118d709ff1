"""Send a generator's events, or a recorded file, to any output."""

from geostreamz.cli.simulate.command import simulate

__all__ = ["simulate"]
