"""Made-up vehicles that move plausibly."""
