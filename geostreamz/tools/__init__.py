"""Tools that stand on `Service`."""
