"""Steps that measure, clean, thin and compare tracks."""
