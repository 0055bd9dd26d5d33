"""Finding and fitting tracks."""
