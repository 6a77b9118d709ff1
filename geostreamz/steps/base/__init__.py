"""The base classes of steps, and the parts that several of them use."""
