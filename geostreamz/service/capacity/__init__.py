"""The capacity planner: how many events a service can take, and what a surge needs."""
