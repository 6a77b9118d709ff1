"""What the steps that take fences share."""
