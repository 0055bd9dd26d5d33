"""From a merged workflow to the plan of a run: its processes, wiring and settings."""
