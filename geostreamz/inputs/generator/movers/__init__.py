"""Made-up vehicles that move plausibly."""

from geostreamz.inputs.generator.movers.fleet import Fleet, Movers

__all__ = ["Fleet", "Movers"]
