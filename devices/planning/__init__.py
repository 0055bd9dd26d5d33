"""From the plan as it was declared to the one that runs: without needless work, and fitted to the machine."""
