"""What a service keeps on disk: journals, checkpoints and recordings. docs/state-format.md describes the files."""
