"""The options that all file readers share, and the order and pace of entries that they ask for."""

import itertools
import time
from collections.abc import Iterator, Mapping
from typing import Any

from o2flow.framework.specs import OptionSpec

REPLAY_OPTIONS = (
    OptionSpec("max-tf", "integer", "Stop after this many timeframes; -1 for all.", -1, minimum=-1),
    OptionSpec("loop", "integer", "Passes over the input after the first; -1 for no end.", 0, minimum=-1),
    OptionSpec("delay", "number", "Seconds between timeframes.", 0.0, minimum=0, aliases=("--reader-delay",)),
)


def replay(entries: int, options: Mapping[str, Any]) -> Iterator[tuple[int, int]]:
    """Yield each timeframe's tfCounter and its entry in the file."""
    is_endless = options["loop"] < 0 and entries > 0
    counters = itertools.count() if is_endless else range(entries * (options["loop"] + 1))
    for tf_counter in itertools.islice(counters, None if options["max-tf"] < 0 else options["max-tf"]):
        if tf_counter and options["delay"]:
            time.sleep(options["delay"])
        yield tf_counter, tf_counter % entries
