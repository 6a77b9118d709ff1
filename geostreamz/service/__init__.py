"""Service and Flow, the planner, and the service file."""
