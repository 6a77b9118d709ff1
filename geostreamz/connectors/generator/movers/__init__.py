"""Made-up vehicles that move plausibly."""

from geostreamz.connectors.generator.movers.fleet import Fleet, Movers

__all__ = ["Fleet", "Movers"]
