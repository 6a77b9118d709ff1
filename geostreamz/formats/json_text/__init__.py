"""JSON text to Python values and to columns, for every format that is built on JSON."""
