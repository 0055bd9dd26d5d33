"""Tells the user of a GPU how many timeframes a device works on at a time."""

from typing import Any

from o2flow.compute.overlap import Overlap
from o2flow.framework.log import log


def log_overlap(overlap: Overlap[Any]) -> None:
    if overlap.backends[0].most_in_flight > 1:
        limit = f", within the memory limit of {overlap.limit} bytes" if overlap.limit else ""
        log.info("At most %d timeframe(s) are on the GPU at a time%s", overlap.depth, limit)
