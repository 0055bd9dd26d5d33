"""How many threads the CPU back end may have. Commands check their keys against this, so it imports no numpy."""

import os

MAX_THREADS = 1024


def all_cores() -> int:
    """Those that this process may run on."""
    return len(os.sched_getaffinity(0))
