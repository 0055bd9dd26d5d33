"""Steps of a batch job: running one under watch, and reading its log."""
