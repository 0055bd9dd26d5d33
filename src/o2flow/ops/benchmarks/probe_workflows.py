"""The commands that put probe devices into a pipe, and the running of such pipes, each under its own driver."""

import shlex
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from o2flow.devices.command import workflow_command
from o2flow.devices.its.clustering_specs import CLUSTERER
from o2flow.devices.its.specs import TRACKER
from o2flow.devices.tpc.specs import DECODER
from o2flow.errors import UserError
from o2flow.framework.declaring.specs import DataSpec, DeviceSpec, OptionSpec

SCRATCH_PREFIX = "o2flow-benchmark-"
REPLAY, TRANSPORT = f"{__name__}:replay", f"{__name__}:transport"

_DEVICES = "o2flow.ops.benchmarks.probe_devices"
_TIMED = {device.name: device for device in (CLUSTERER, TRACKER, DECODER)}
_ARRIVALS, _REFILL = OptionSpec("arrivals", "text"), OptionSpec("refill", "flag")
_REPEATER = DeviceSpec(
    "source", f"{_DEVICES}:Repeater", options=(OptionSpec("workload", "text"), OptionSpec("timeframes", "integer"))
)
_STAMPER = DeviceSpec(
    "source",
    f"{_DEVICES}:Stamper",
    options=(OptionSpec("bytes", "integer"), OptionSpec("seconds", "number"), OptionSpec("in-place", "flag"), _REFILL),
)
_NULL_SINK = DeviceSpec("null-sink", f"{_DEVICES}:NullSink", options=(_ARRIVALS,))
_STAMP_CHECKER = DeviceSpec("null-sink", f"{_DEVICES}:StampChecker", options=(_ARRIVALS, _REFILL))


@workflow_command(
    [_REPEATER, _NULL_SINK], [OptionSpec(end, "text", choices=tuple(_TIMED)) for end in ("source-of", "sink-of")]
)
def replay(options: Mapping[str, Any]) -> list[DeviceSpec]:
    """What goes before or after a timed device."""
    if options["source-of"]:
        return [replace(_REPEATER, outputs=_TIMED[options["source-of"]].inputs)]
    return [replace(_NULL_SINK, inputs=_TIMED[options["sink-of"]].outputs)]


@workflow_command([_STAMPER, _STAMP_CHECKER], [OptionSpec("relays", "integer", default=0)])
def transport(options: Mapping[str, Any]) -> list[DeviceSpec]:
    """A source, some relays and a sink."""
    hops = [(DataSpec("payload", f"TEST/PAYLOAD/{hop}"),) for hop in range(options["relays"] + 1)]
    relays = [DeviceSpec(f"relay-{n}", f"{_DEVICES}:Relay", hops[n], hops[n + 1]) for n in range(options["relays"])]
    return [replace(_STAMPER, outputs=hops[0]), *relays, replace(_STAMP_CHECKER, inputs=hops[-1])]


def command(entry_point: str, *options: object) -> str:
    """The shell's words for `module:function` of this installation, which need not be on the PATH."""
    module, function = entry_point.split(":")
    return shlex.join(
        [sys.executable, "-P", "-c", f"from {module} import {function}; {function}()", *map(str, options)]
    )


def run_pipe(directory: Path, *commands: str) -> None:
    pipe = " | ".join(commands) + " --run"
    result = subprocess.run(pipe, shell=True, cwd=directory, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if result.returncode:
        raise UserError(f"a workflow of the benchmark has failed:\n{result.stdout[-2000:]}{result.stderr[-2000:]}")
