"""Values of any type converted to the type of a field, and back to text."""
