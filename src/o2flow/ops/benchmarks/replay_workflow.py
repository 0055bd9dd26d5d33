"""What `o2flow-benchmark --in-workflow` puts around a device: a source that replays a workload, and a null sink."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from o2flow.devices.its.specs import TRACKER
from o2flow.devices.tpc.specs import DECODER
from o2flow.framework.declaring.command import workflow_command
from o2flow.framework.declaring.specs import DeviceSpec, OptionSpec

_TIMED = {device.name: device for device in (TRACKER, DECODER)}

_SOURCE = DeviceSpec(
    "source",
    "o2flow.ops.benchmarks.replay_devices:Repeater",
    options=(OptionSpec("workload", "text"), OptionSpec("timeframes", "integer")),
)
_SINK = DeviceSpec(
    "null-sink", "o2flow.ops.benchmarks.replay_devices:CountingSink", options=(OptionSpec("arrivals", "text"),)
)


@workflow_command(
    [_SOURCE, _SINK], [OptionSpec(end, "text", choices=tuple(_TIMED)) for end in ("source-of", "sink-of")]
)
def main(options: Mapping[str, Any]) -> list[DeviceSpec]:
    if options["source-of"]:
        return [replace(_SOURCE, outputs=_TIMED[options["source-of"]].inputs)]
    return [replace(_SINK, inputs=_TIMED[options["sink-of"]].outputs)]
