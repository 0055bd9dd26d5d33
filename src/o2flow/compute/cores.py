"""How many threads the CPU back end may have. Commands check their keys against this, so it imports no numpy."""

from o2flow.machine import all_cores

__all__ = ["MAX_THREADS", "all_cores"]

MAX_THREADS = 1024
