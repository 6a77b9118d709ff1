"""Runs a plan as a streamz graph: the loop thread, the clock, the queues and the counts."""
