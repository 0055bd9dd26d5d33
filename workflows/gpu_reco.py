"""o2flow-gpu-reco-workflow"""

from o2flow.devices.barrel.specs import gpu_reconstruction
from o2flow.devices.command import workflow_command
from o2flow.devices.ctf.encoder_specs import FLAT_CLUSTER_ENCODER
from o2flow.devices.its.specs import TRACKER
from o2flow.devices.tpc import specs as tpc
from o2flow.errors import UserError
from o2flow.framework.declaring.specs import DeviceSpec, OptionSpec
from o2flow.framework.declaring.typed import Typed
from o2flow.workflows.type_lists import parse_types

_TRACKS, _MEAN_VERTEX = "tracks", "its-mean-vertex"
_STORED, _FLAT = "compressed-clusters-root", ("compressed-clusters-ctf", "compressed-clusters-flat")
_ENCODED = {_STORED, *_FLAT}

# By input type and output type: the device to host.
_ITS_JOB = {("its-clusters", "its-tracks"): TRACKER}
_CODEC_JOBS = {
    **{(given, "clusters"): tpc.DECODER for given in ("compressed-clusters", _STORED)},
    **{(given, "clusters"): tpc.FLAT_DECODER for given in _FLAT},
    ("clusters", _STORED): tpc.ENCODER,
    **{("clusters", made): FLAT_CLUSTER_ENCODER for made in _FLAT},
}
_TRACKING_JOBS = {
    **{(given, _TRACKS): tpc.DECODING_TRACKER for given in ("compressed-clusters", _STORED)},
    **{(given, _TRACKS): tpc.FLAT_DECODING_TRACKER for given in _FLAT},
    ("clusters", _TRACKS): tpc.TRACKER,
    ("clusters", _STORED): tpc.ENCODING_TRACKER,
    **{("clusters", made): tpc.FLAT_ENCODING_TRACKER for made in _FLAT},
}
_INPUT_TYPES, _OUTPUT_TYPES = (
    tuple(dict.fromkeys(types)) for types in zip(*_ITS_JOB, *_TRACKING_JOBS, *_CODEC_JOBS, strict=True)
)
_OPTIONS = (
    OptionSpec("input-type", "text", f"Required. A comma list of {', '.join(_INPUT_TYPES)} and {_MEAN_VERTEX}."),
    OptionSpec("output-type", "text", f"A comma list of {', '.join(_OUTPUT_TYPES)}.", _TRACKS),
)


@workflow_command([gpu_reconstruction(TRACKER, tpc.DECODING_TRACKER)], _OPTIONS)
def main(options: Typed) -> list[DeviceSpec]:
    """Decode, track or encode TPC clusters and find ITS tracks in one device, which shares one GPU between them.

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
    if _TRACKS in output_types:
        jobs, asked = _TRACKING_JOBS | _ITS_JOB, output_types - {"clusters"}  # Its clusters are there for any consumer.
        asked -= {_TRACKS} if asked & _ENCODED else set()
    else:
        jobs, asked = _CODEC_JOBS | _ITS_JOB, output_types
    # A timeframe takes its orbit from the first input, so ITS, whose data tells it, is first.
    possible = sorted((job for job in jobs if job[0] in input_types), key=lambda job: job not in _ITS_JOB)
    if options.refusals:  # the pipe will not run, but its devices may refuse more
        hosted = {given: jobs[given, made] for given, made in possible}
        return [gpu_reconstruction(*hosted.values())] if hosted else []
    chosen = [jobs[job] for job in possible if job[1] in asked]
    if not len(input_types) == len(asked) == len(chosen) > 0 or sum(device != TRACKER for device in chosen) > 1:
        raise UserError(
            f"--input-type {options['input-type']} does not fit --output-type {options['output-type']}: "
            "its-clusters give its-tracks; one type of compressed clusters gives clusters, or is made of them; "
            "and either gives tracks"
        )
    return [gpu_reconstruction(*chosen)]
