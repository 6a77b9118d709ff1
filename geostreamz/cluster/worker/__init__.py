"""A worker's side of a cluster: it reads its share of the inputs, and runs the pipeline for its partitions."""
