"""o2flow-tpc-reco-workflow"""

from collections.abc import Mapping

from o2flow.devices.command import workflow_command
from o2flow.devices.ctf.encoder_specs import FLAT_TPC_ENCODER, TPC_ENCODER
from o2flow.devices.tpc import specs as tpc
from o2flow.errors import UserError
from o2flow.framework.declaring.specs import DeviceSpec, OptionSpec
from o2flow.framework.declaring.typed import Typed
from o2flow.workflows.type_lists import parse_types

_CLUSTERS, _COMPRESSED, _ENCODED, _NO_WRITER = "clusters", "compressed-clusters", "encoded-clusters", "disable-writer"
_TRACKS, _TRIGGERS = "tracks", "tpc-triggers"
_OUTPUT_TYPES = (_TRACKS, _CLUSTERS, _COMPRESSED, _ENCODED, _TRIGGERS, _NO_WRITER)

# By input type: the reader, and for each output type the devices that make it and write it.
_FROM_FLAT = {
    _TRACKS: (tpc.FLAT_DECODER, tpc.TRACK_WRITER),
    _CLUSTERS: (tpc.FLAT_DECODER, tpc.CLUSTER_WRITER),
    _COMPRESSED: (tpc.FLAT_WRITER,),
    _ENCODED: (FLAT_TPC_ENCODER,),
}
_CHAINS: dict[str, tuple[DeviceSpec | None, Mapping[str, tuple[DeviceSpec, ...]]]] = {
    _COMPRESSED: (
        tpc.COMPRESSED_READER,
        {
            _TRACKS: (tpc.DECODER, tpc.TRACK_WRITER),
            _CLUSTERS: (tpc.DECODER, tpc.CLUSTER_WRITER),
            _COMPRESSED: (tpc.COMPRESSED_WRITER,),
            _ENCODED: (TPC_ENCODER,),
        },
    ),
    _CLUSTERS: (
        tpc.CLUSTER_READER,
        {
            _TRACKS: (tpc.TRACKER, tpc.TRACK_WRITER),
            _COMPRESSED: (tpc.ENCODER, tpc.COMPRESSED_WRITER),
            _ENCODED: (tpc.ENCODER, TPC_ENCODER),
        },
    ),
    "compressed-clusters-ctf": (None, _FROM_FLAT),
    "compressed-clusters-flat": (None, _FROM_FLAT),
    "compressed-clusters-flat-for-encode": (None, _FROM_FLAT),
    "pass-through": (
        None,
        {_TRACKS: (tpc.TRACK_WRITER,), _CLUSTERS: (tpc.CLUSTER_WRITER,), _COMPRESSED: (tpc.COMPRESSED_WRITER,)},
    ),
}
# With tracks, the tracker takes the place of the codec, which it hosts.
_HOSTS = {
    tpc.DECODER: tpc.DECODING_TRACKER,
    tpc.FLAT_DECODER: tpc.FLAT_DECODING_TRACKER,
    tpc.ENCODER: tpc.ENCODING_TRACKER,
}
_DEVICES = (
    tpc.COMPRESSED_READER,
    tpc.CLUSTER_READER,
    tpc.DECODER,
    tpc.ENCODER,
    tpc.DECODING_TRACKER,
    TPC_ENCODER,
    tpc.TRACK_WRITER,
    tpc.CLUSTER_WRITER,
    tpc.COMPRESSED_WRITER,
)
_OPTIONS = (
    OptionSpec("input-type", "text", f"Required. One of {', '.join(_CHAINS)}."),
    OptionSpec("output-type", "text", f"A comma list of {', '.join(_OUTPUT_TYPES)}.", _TRACKS),
    OptionSpec("disable-root-input", "flag", "Add no reader: the input comes from an earlier command.", False),
    OptionSpec("disable-root-output", "flag", f"Add no writer, as {_NO_WRITER} does.", False),
)


@workflow_command(_DEVICES, _OPTIONS)
def main(options: Typed) -> list[DeviceSpec]:
    """Find TPC tracks, decode compressed clusters, or encode clusters.

    \b
    --output-type tracks                                      tracks clusters, and decodes them if need be
    --input-type compressed-clusters --output-type clusters   decodes
    --input-type clusters --output-type compressed-clusters   encodes
    --output-type encoded-clusters                            encodes for o2flow-ctf-writer-workflow
    --output-type tracks,encoded-clusters                     encodes along the tracks that it finds
    --output-type disable-writer                              only reads, for a later command
    --input-type pass-through                                 only writes, for an earlier command

    Example:
        o2flow-sim --output-dir sample --tpc
        o2flow-tpc-reco-workflow --input-dir sample --input-type clusters --condition-backend file://sample/ccdb --run
    """
    input_types = parse_types(options, "input", _CHAINS)
    output_types = parse_types(options, "output", _OUTPUT_TYPES)
    if options.refusals:
        return []
    input_type, *others = input_types
    if others:
        raise UserError(f"--input-type takes one type, not {options['input-type']}")
    reader, chains = _CHAINS[input_type]
    writes = _NO_WRITER not in output_types and not options["disable-root-output"]
    devices = [reader] if reader and not options["disable-root-input"] else []
    passed_on = set() if writes else {input_type}.difference(chains)
    for output_type in sorted(output_types - {_TRIGGERS, _NO_WRITER, *passed_on}):
        if output_type not in chains:
            why = (
                f"does not go with --input-type {input_type}"
                if output_type == _ENCODED
                else "would only copy the input"
            )
            raise UserError(f"--output-type {output_type} {why}: ask for {' or '.join(chains)}")
        devices += [device for device in chains[output_type] if device not in devices and (writes or device.outputs)]
    if _TRACKS in output_types:
        devices = [_HOSTS.get(each, each) for each in devices if each != tpc.TRACKER or tpc.ENCODER not in devices]
    if _TRIGGERS in output_types:
        if _CLUSTERS not in output_types:
            raise UserError(f"--output-type {_TRIGGERS} needs {_CLUSTERS} beside it, whose writer writes them")
        if writes:
            options.setdefault("trigger-outfile", tpc.TRIGGER_FILE_NAME)
    if not devices:
        raise UserError("these options leave no reader, no writer and nothing to compute")
    return devices
