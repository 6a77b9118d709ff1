"""The base classes of connectors, and the parts that several of them use."""
