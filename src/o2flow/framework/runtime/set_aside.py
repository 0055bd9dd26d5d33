"""Saves a timeframe that has killed its device twice."""

import os
from pathlib import Path

from o2flow.framework.processes.whole_files import whole_file
from o2flow.io.outputs import unused_name
from o2flow.io.timeframe_file import SUFFIX, TimeframeWriter
from o2flow.messages.records import Timeframe


def set_aside(device: str, inputs: Timeframe) -> str:
    """Returns why the timeframe is dropped. The pid keeps apart the runs that share a directory."""
    path = Path(f"set-aside_{device}_tf{inputs.timing.tf_counter}_{os.getpid()}{SUFFIX}")
    path = unused_name(path, "again") if os.path.lexists(path) else path
    with whole_file(path, kind=None) as temporary:
        writer = TimeframeWriter(temporary)
        writer.write(inputs)
        writer.close()
    return f"it has killed {device} twice, and is set aside in {path}"
