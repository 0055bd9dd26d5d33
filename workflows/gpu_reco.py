"""o2flow-gpu-reco-workflow"""

from o2flow.devices.barrel.specs import gpu_reconstruction
from o2flow.devices.command import workflow_command
from o2flow.devices.its.specs import TRACKER
from o2flow.devices.tpc.specs import DECODER, FLAT_DECODER
from o2flow.errors import UserError
from o2flow.framework.declaring.specs import DeviceSpec, OptionSpec
from o2flow.framework.declaring.typed import Typed
from o2flow.workflows.type_lists import parse_types

# By input type: the device to host, and its output type. A timeframe takes its orbit from the first input, so ITS,
# whose data tells it, is first.
_JOBS = {
    "its-clusters": (TRACKER, "its-tracks"),
    "compressed-clusters": (DECODER, "clusters"),
    "compressed-clusters-root": (DECODER, "clusters"),
    "compressed-clusters-ctf": (FLAT_DECODER, "clusters"),
    "compressed-clusters-flat": (FLAT_DECODER, "clusters"),
}
_MEAN_VERTEX = "its-mean-vertex"
_OUTPUT_TYPES = ("clusters", "its-tracks")
_OPTIONS = (
    OptionSpec("input-type", "text", f"Required. A comma list of {', '.join(_JOBS)} and {_MEAN_VERTEX}."),
    OptionSpec("output-type", "text", f"Required. A comma list of {', '.join(_OUTPUT_TYPES)}."),
)


@workflow_command([gpu_reconstruction(TRACKER, DECODER)], _OPTIONS)
def main(options: Typed) -> list[DeviceSpec]:
    """Decode TPC clusters and find ITS tracks in one device, which shares one GPU and its memory between them.

    Readers stand to its left in the pipe, and writers to its right. The input type its-mean-vertex is the same as
    --ccdb-meanvertex-seed.
    """
    input_types = parse_types(options, "input", (*_JOBS, _MEAN_VERTEX))
    output_types = parse_types(options, "output", _OUTPUT_TYPES)
    if _MEAN_VERTEX in input_types:
        options["ccdb-meanvertex-seed"] = True
    jobs = [job for input_type, job in _JOBS.items() if input_type in input_types]
    if options.refusals:  # the pipe will not run, but its devices may refuse more
        return [gpu_reconstruction(*(device for device, _ in jobs))] if jobs else []
    if not jobs or sorted(output_type for _, output_type in jobs) != sorted(output_types):
        raise UserError(
            f"--input-type {options['input-type']} does not fit --output-type {options['output-type']}: "
            "its-clusters give its-tracks, and one type of compressed clusters gives clusters"
        )
    return [gpu_reconstruction(*(device for device, _ in jobs))]
