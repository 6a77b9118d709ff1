"""The counts, rejects, latencies and health of each element."""
