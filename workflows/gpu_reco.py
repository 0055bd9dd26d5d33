"""o2flow-gpu-reco-workflow"""

from collections.abc import Mapping
from typing import Any

from o2flow.devices.barrel.specs import gpu_reconstruction
from o2flow.devices.command import workflow_command
from o2flow.devices.its.specs import TRACKER
from o2flow.devices.tpc.specs import DECODER, FLAT_DECODER
from o2flow.errors import UserError
from o2flow.framework.declaring.specs import DeviceSpec, OptionSpec
from o2flow.workflows.type_lists import LACKING_TPC_OPTIONS, parse_types

# By input type: the device to host, and its output type. A timeframe takes its orbit from the first input, so ITS,
# whose data tells it, is first.
_JOBS = {
    "its-clusters": (TRACKER, "its-tracks"),
    "compressed-clusters": (DECODER, "clusters"),
    "compressed-clusters-root": (DECODER, "clusters"),
    "compressed-clusters-ctf": (FLAT_DECODER, "clusters"),
    "compressed-clusters-flat": (FLAT_DECODER, "clusters"),
}
_OUTPUT_TYPES = ("clusters", "its-tracks")
_OPTIONS = (
    OptionSpec("input-type", "text", f"Required. A comma list of {', '.join(_JOBS)}."),
    OptionSpec("output-type", "text", f"Required. A comma list of {', '.join(_OUTPUT_TYPES)}."),
    *LACKING_TPC_OPTIONS,
)


@workflow_command([gpu_reconstruction(TRACKER, DECODER)], _OPTIONS)
def main(options: Mapping[str, Any]) -> list[DeviceSpec]:
    """Decode TPC clusters and find ITS tracks in one device, which shares one GPU and its memory between them.

    Readers stand to its left in the pipe, and writers to its right.
    """
    input_types = parse_types("input", options["input-type"], _JOBS)
    output_types = parse_types("output", options["output-type"], _OUTPUT_TYPES)
    jobs = [job for input_type, job in _JOBS.items() if input_type in input_types]
    if sorted(output_type for _, output_type in jobs) != sorted(output_types):
        raise UserError(
            f"--input-type {options['input-type']} does not fit --output-type {options['output-type']}: "
            "its-clusters give its-tracks, and one type of compressed clusters gives clusters"
        )
    return [gpu_reconstruction(*(device for device, _ in jobs))]
