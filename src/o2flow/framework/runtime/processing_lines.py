"""The two lines for each timeframe that DPL_REPORT_PROCESSING=1 asks for."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from o2flow.framework.log import log
from o2flow.messages.headers import Timing

_NOTHING = nullcontext()


@contextmanager
def _log_processing(timeslice: int, timing: Timing) -> Iterator[None]:
    description = (
        f"timeslice:{timeslice}, tfCounter:{timing.tf_counter}, firstTForbit:{timing.first_orbit}, "
        f"runNumber:{timing.run_number}, creation:{timing.creation}, action:0"
    )
    log.info("Processing %s", description)
    start = time.perf_counter_ns()
    yield
    log.info("Done processing %s, wall:%d", description, time.perf_counter_ns() - start)


reported = _log_processing if os.environ.get("DPL_REPORT_PROCESSING", "0") != "0" else lambda *_: _NOTHING
