"""Turn positions into entries to fences and exits from them."""
