"""XML, and the formats built on it."""
