"""The steps that make, change and measure geometry."""
