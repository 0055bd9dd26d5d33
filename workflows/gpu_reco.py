"""o2flow-gpu-reco-workflow"""

from o2flow.devices.barrel.specs import gpu_reconstruction
from o2flow.devices.command import workflow_command
from o2flow.devices.ctf.encoder_specs import FLAT_CLUSTER_ENCODER
from o2flow.devices.its.specs import TRACKER
from o2flow.devices.tpc.specs import DECODER, ENCODER, FLAT_DECODER
from o2flow.errors import UserError
from o2flow.framework.declaring.specs import DeviceSpec, OptionSpec
from o2flow.framework.declaring.typed import Typed
from o2flow.workflows.type_lists import parse_types

# By input type and output type: the device to host. A timeframe takes its orbit from the first input, so ITS, whose
# data tells it, is first.
_JOBS = {
    ("its-clusters", "its-tracks"): TRACKER,
    ("compressed-clusters", "clusters"): DECODER,
    ("compressed-clusters-root", "clusters"): DECODER,
    ("compressed-clusters-ctf", "clusters"): FLAT_DECODER,
    ("compressed-clusters-flat", "clusters"): FLAT_DECODER,
    ("clusters", "compressed-clusters-root"): ENCODER,
    ("clusters", "compressed-clusters-ctf"): FLAT_CLUSTER_ENCODER,
    ("clusters", "compressed-clusters-flat"): FLAT_CLUSTER_ENCODER,
}
_MEAN_VERTEX = "its-mean-vertex"
_INPUT_TYPES, _OUTPUT_TYPES = (tuple(dict.fromkeys(types)) for types in zip(*_JOBS, strict=True))
_OPTIONS = (
    OptionSpec("input-type", "text", f"Required. A comma list of {', '.join(_INPUT_TYPES)} and {_MEAN_VERTEX}."),
    OptionSpec("output-type", "text", f"Required. A comma list of {', '.join(_OUTPUT_TYPES)}."),
)


@workflow_command([gpu_reconstruction(TRACKER, DECODER)], _OPTIONS)
def main(options: Typed) -> list[DeviceSpec]:
    """Decode or encode TPC clusters and find ITS tracks in one device, which shares one GPU between them.

    Readers stand to its left in the pipe, and writers to its right. The input type its-mean-vertex is the same as
    --ccdb-meanvertex-seed.

    Example:
        o2flow-sim --output-dir sample
        o2flow-its-cluster-reader-workflow --input-dir sample |
        o2flow-gpu-reco-workflow --input-type its-clusters --output-type its-tracks |
        o2flow-its-track-writer-workflow --condition-backend file://sample/ccdb --run
    """
    input_types = parse_types(options, "input", (*_INPUT_TYPES, _MEAN_VERTEX))
    output_types = parse_types(options, "output", _OUTPUT_TYPES)
    if _MEAN_VERTEX in input_types:
        options["ccdb-meanvertex-seed"] = True
        input_types.remove(_MEAN_VERTEX)
    if options.refusals:  # the pipe will not run, but its devices may refuse more
        hosted = {given: device for (given, _), device in _JOBS.items() if given in input_types}
        return [gpu_reconstruction(*hosted.values())] if hosted else []
    jobs = {
        (given, made): device
        for (given, made), device in _JOBS.items()
        if given in input_types and made in output_types
    }
    tpc_jobs = sum(device != TRACKER for device in jobs.values())
    if not len(input_types) == len(output_types) == len(jobs) > 0 or tpc_jobs > 1:
        raise UserError(
            f"--input-type {options['input-type']} does not fit --output-type {options['output-type']}: "
            "its-clusters give its-tracks, and one type of compressed clusters gives clusters, or is made of them"
        )
    return [gpu_reconstruction(*jobs.values())]
