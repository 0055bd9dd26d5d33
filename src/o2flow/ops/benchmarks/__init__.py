"""What `o2flow-benchmark` times."""
