"""Migrates saved workflows of versions 2 and 3, which hold every declaration whole, with the paths of release 0.2.0.

The texts here are facts of those files, and do not follow the code.
"""

from dataclasses import replace
from typing import Any

from o2flow.devices.catalogue import declare
from o2flow.framework.declaring.queries import query_of
from o2flow.framework.declaring.specs import DeviceSpec
from o2flow.framework.declaring.workflow import Stage, Workflow

OLD_VERSIONS = (2, 3)

_PACKAGE = "o2flow.devices."
_STABLE_NAMES = {
    "ctf_decoders:ItsEntropyDecoder": "its-entropy-decoder",
    "ctf_decoders:TpcEntropyDecoder": "tpc-entropy-decoder",
    "ctf_reader:CtfReader": "ctf-reader",
    "gpu_reconstruction:GpuReconstruction": "gpu-reconstruction",
    "its_cluster_reader:ClusterReader": "its-cluster-reader",
    "its_qc:FileQc": "its-file-qc",
    "its_qc:QcDevice": "its-qc",
    "its_track_writer:TrackWriterDevice": "its-track-writer",
    "its_tracker:TrackerDevice": "its-tracker",
    "proxies:InputProxy": "readout-proxy",
    "proxies:OutputProxy": "dpl-output-proxy",
    "timeframe_files:Player": "timeframe-reader",
    "timeframe_files:Recorder": "timeframe-writer",
    "tpc_decoder:DecoderDevice": "tpc-cluster-decoder",
    "tpc_encoder:EncoderDevice": "tpc-cluster-encoder",
    "tpc_readers:ClusterReader": "tpc-native-cluster-reader",
    "tpc_readers:CompressedReader": "tpc-compressed-cluster-reader",
    "tpc_writers:ClusterWriterDevice": "tpc-native-cluster-writer",
    "tpc_writers:CompressedWriterDevice": "tpc-compcluster-writer",
}
_HOSTED_BY_INPUT = {
    "ITS/COMPCLUSTERS/0": "its-tracker",
    "TPC/COMPCLUSTERS/0": "tpc-cluster-decoder",
    "TPC/COMPCLUSTERSFLAT/0": "tpc-cluster-decoder-flat",
}
_KINDS_BY_HELP: dict[str, Any] = {"A path.": "path", "A file.": "output-file"}  # of users' options


def migrated(old: Workflow) -> Workflow:
    devices, stages = [], list(old.stages)
    for saved in old.devices:
        if saved.implementation.startswith(_PACKAGE):
            devices.append(replace(declare(_built_in(saved)), name=saved.name))
            _keep_defaults(saved, devices[-1], stages)
        else:
            options = (replace(each, kind=_KINDS_BY_HELP.get(each.help, each.kind)) for each in saved.options)
            devices.append(replace(saved, options=tuple(options)))
    return Workflow(tuple(devices), tuple(stages))


def _built_in(saved: DeviceSpec) -> tuple[str, ...]:
    name = _STABLE_NAMES.get(saved.implementation.removeprefix(_PACKAGE), saved.implementation)
    inputs = [spec.data_type for spec in saved.inputs]
    match name:
        case "ctf-reader":
            return name, *dict.fromkeys(spec.data_type.partition("/")[0] for spec in saved.outputs)
        case "gpu-reconstruction":
            return name, *(_HOSTED_BY_INPUT[each] for each in inputs if each in _HOSTED_BY_INPUT)
        case "dpl-output-proxy" | "readout-proxy" | "timeframe-writer" | "timeframe-reader":
            return name, query_of((*saved.inputs, *saved.outputs))
        case "tpc-cluster-decoder" | "tpc-compcluster-writer" if "TPC/COMPCLUSTERSFLAT/0" in inputs:
            return (f"{name}-flat",)
        case "its-qc" if "TPC/CLUSTERNATIVE/36" not in inputs:
            return ("its-qc-without-tpc",)
        case "its-tracker" if saved.name == "its-gpu-tracker":
            return (saved.name,)
    return (name,)


def _keep_defaults(saved: DeviceSpec, device: DeviceSpec, stages: list[Stage]) -> None:
    """These files have their own defaults. One that is not today's counts as typed on the device's command."""
    typed = {name for stage in stages for name in stage.device_options.get(saved.name, {})}
    defaults = {option.name: option.default for option in device.options if option.name not in typed}
    for option in saved.options:
        if option.default not in (None, defaults.get(option.name, option.default)):
            for stage in stages:
                stage.device_options.get(saved.name, {})[option.name] = option.default
