"""Taking checkpoints, and going on from one."""
