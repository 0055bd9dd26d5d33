"""The workflow that `o2flow-benchmark transport` runs: a source, some relays and a null sink."""

from collections.abc import Mapping
from typing import Any

from o2flow.framework.declaring.command import workflow_command
from o2flow.framework.declaring.specs import DataSpec, DeviceSpec, OptionSpec

_PROBES = "o2flow.ops.benchmarks.transport_devices"
_REFILL = OptionSpec("refill", "flag")


def _payload(hop: int) -> tuple[DataSpec]:
    return (DataSpec("payload", f"TEST/PAYLOAD/{hop}"),)


def _sink(hop: int) -> DeviceSpec:
    return DeviceSpec(
        "null-sink", f"{_PROBES}:NullSink", _payload(hop), options=(OptionSpec("outfile", "text"), _REFILL)
    )


_SOURCE = DeviceSpec(
    "source",
    f"{_PROBES}:Stamper",
    outputs=_payload(0),
    options=(OptionSpec("bytes", "integer"), OptionSpec("seconds", "number"), OptionSpec("in-place", "flag"), _REFILL),
)


@workflow_command([_SOURCE, _sink(0)], [OptionSpec("relays", "integer", default=0)])
def main(options: Mapping[str, Any]) -> list[DeviceSpec]:
    hops = range(options["relays"])
    relays = [DeviceSpec(f"relay-{hop}", f"{_PROBES}:Relay", _payload(hop), _payload(hop + 1)) for hop in hops]
    return [_SOURCE, *relays, _sink(len(hops))]
