"""The frozen description of a service, and the contracts of its elements."""
