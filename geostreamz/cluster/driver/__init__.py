"""The driver's side of a cluster: it orders the ticks, assigns the partitions, and gathers results and state."""
