"""The codec cannot cut a timeframe as the tracker does, so beside the tracker it may leave the memory limit."""

from o2flow.framework.log import log
from o2flow.messages.headers import Timing
from o2flow.tpc.keys import POOL_KEY


def warn_of_limit(timing: Timing, limit: int, done: str) -> None:
    text = "Timeframe %d does not fit whole into the %d bytes of %s, so the CPU has %s it outside that limit"
    log.warning(text, timing.tf_counter, limit, POOL_KEY, done)
