"""The queues in front of tasks."""
