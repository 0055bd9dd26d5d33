"""The built-in devices by their stable names. Saved workflows hold these, so a name stays for good."""

from collections.abc import Callable, Sequence
from functools import partial

from o2flow.devices.barrel import vertexing_specs as vertexing
from o2flow.devices.barrel.specs import gpu_reconstruction
from o2flow.devices.ctf import specs as ctf
from o2flow.devices.ctf.encoder_specs import ENCODERS
from o2flow.devices.ctf.writer_specs import ctf_writer
from o2flow.devices.dpl import specs as dpl
from o2flow.devices.its import clustering_specs as clustering
from o2flow.devices.its import specs as its
from o2flow.devices.qc import specs as qc
from o2flow.devices.tpc import specs as tpc
from o2flow.errors import UserError, did_you_mean
from o2flow.framework.declaring.specs import DeviceSpec, conditions_of

_FIXED = (
    *(its.CLUSTER_READER, its.TRACKER, its.GPU_TRACKER, its.TRACK_WRITER),
    *(clustering.DIGIT_READER, clustering.CLUSTERER, clustering.CLUSTER_WRITER),
    *(tpc.COMPRESSED_READER, tpc.CLUSTER_READER, tpc.DECODER, tpc.FLAT_DECODER, tpc.ENCODER),
    *(tpc.CLUSTER_WRITER, tpc.COMPRESSED_WRITER, tpc.FLAT_WRITER),
    *(*tpc.TRACKERS, tpc.TRACK_READER, tpc.TRACK_WRITER),
    *vertexing.DEVICES,
    *(qc.QC, qc.ITS_ONLY_QC, qc.FILE_QC),
    *ctf.DECODERS.values(),
    *ENCODERS,
)

# Each takes what follows the stable name in `DeviceSpec.built_in`.
CATALOGUE: dict[str, Callable[..., DeviceSpec]] = {
    **{spec.built_in[0]: partial(lambda spec: spec, spec) for spec in _FIXED},
    "ctf-reader": ctf.ctf_reader,
    "its-entropy-decoder": ctf.its_decoder,
    "tpc-entropy-decoder": ctf.tpc_decoder,
    "ctf-writer": ctf_writer,
    "gpu-reconstruction": lambda *hosted: gpu_reconstruction(*(declare([name]) for name in hosted)),
    **{each.name: partial(dpl.taking, each, each.name) for each in (dpl.OUTPUT_PROXY, dpl.TIMEFRAME_WRITER)},
    **{each.name: partial(dpl.giving, each, each.name) for each in (dpl.INPUT_PROXY, dpl.TIMEFRAME_READER)},
}

ALL_CONDITIONS = (*conditions_of((*_FIXED, ctf.ctf_reader())), clustering.NOISE_MAP)  # Whatever the options.


def declare(built_in: Sequence[str]) -> DeviceSpec:
    name, *arguments = built_in
    if name not in CATALOGUE:
        raise UserError(f"this o2flow has no built-in device '{name}'.{did_you_mean(name, CATALOGUE)}")
    return CATALOGUE[name](*arguments)
