"""How a GPU spreads its work. None of it changes a result."""

from typing import NamedTuple

DEFAULT_STREAMS, MAX_STREAMS = 3, 32
MOST_IN_FLIGHT = 5  # timeframes: with so many, the kernels of one fill the gaps that those of the others leave
MAX_BLOCKS, MAX_THREADS_PER_BLOCK = 2**20, 1024


class LaunchShape(NamedTuple):
    """0 leaves the choice to the back end. A kernel that runs on teams keeps the back end's team size."""

    blocks: int = 0
    threads: int = 0
    is_exclusive: bool = False  # Each team gets all local memory of a multiprocessor, and so has that to itself.
