"""The declaration of gpu-reconstruction, which hosts the TPC's decoder or encoder, the ITS tracker, or both."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from o2flow.devices.common.options import GPU_DEVICE
from o2flow.devices.its import specs as its_specs
from o2flow.devices.tpc import specs as tpc_specs
from o2flow.framework.declaring.specs import DataSpec, DeviceSpec, conditions_of
from o2flow.tpc.keys import CUT_KEY, FIELD_KEY, HOST_THREADS_KEY, OLD_TIME_KEY, STREAMS_KEY, THREADS_KEY, TIME_KEY
from o2flow.tpc.settings import Settings

TPC_THREAD_KEYS = (THREADS_KEY, HOST_THREADS_KEY)
TRACKER_THREAD_KEYS = ("ITSCATrackerParam.nThreads", "ITSVertexerParam.nThreads")

# By setting: the host's keys, and the tracker's.
_SHARED = {
    "threads": (TPC_THREAD_KEYS, TRACKER_THREAD_KEYS),
    "streams": ((STREAMS_KEY,), ("ITSGpuTrackingParam.nStreams",)),
}


def gpu_reconstruction(*hosted: DeviceSpec) -> DeviceSpec:
    """It has the inputs, outputs, conditions and options of the devices that it hosts."""
    options = {option.name: option for device in hosted for option in device.options} | {GPU_DEVICE.name: GPU_DEVICE}
    inputs = tuple(spec for device in hosted for spec in device.inputs)
    with_its = "check_encoder_with_its" if hosts_encoder(inputs) else "check_settings_with_its"
    return DeviceSpec(
        "gpu-reconstruction",
        "o2flow.devices.barrel.gpu_reconstruction:GpuReconstruction",
        inputs=inputs,
        outputs=tuple(spec for device in hosted for spec in device.outputs),
        conditions=conditions_of(hosted),
        options=tuple(options.values()),
        check_settings=f"{__name__}:{with_its}" if hosts_its(options) else hosted[0].check_settings,
        key_prefixes=(*tpc_specs.KEY_PREFIXES, *(its_specs.KEY_PREFIXES if hosts_its(options) else ())),
        built_in=("gpu-reconstruction", *(device.built_in[0] for device in hosted)),
    )


def hosts_its(options: Mapping[str, Any]) -> bool:
    return "tracking-mode" in options


def hosts_tpc(options: Mapping[str, Any]) -> bool:
    """Its decoder, that is."""
    return tpc_specs.VERIFY.name in options


def hosts_encoder(inputs: Iterable[DataSpec]) -> bool:
    return tpc_specs.CLUSTERS[0] in inputs


def shared_backend(options: Mapping[str, Any], key_values: Mapping[str, str]) -> Settings:
    """The settings of the one back end, in which the keys of both detectors have a say. The larger number holds."""
    settings = tpc_specs.tpc_settings(options, key_values)
    if hosts_its(options):
        its = its_specs.tracker_settings(options, key_values)
        for name, (own_keys, its_keys) in _SHARED.items():
            if key_values.keys() & its_keys:
                own = getattr(settings, name) if key_values.keys() & own_keys else 0
                settings = replace(settings, **{name: max(own, getattr(its, name))})
        limits = filter(None, (settings.memory_limit, its.memory_limit))
        settings = replace(settings, memory_limit=min(limits, default=None))
    return settings


def check_settings_with_its(options: Mapping[str, Any], key_values: Mapping[str, str]) -> tuple[str, ...]:
    unused = () if hosts_tpc(options) else key_values.keys() & {FIELD_KEY, TIME_KEY, OLD_TIME_KEY, CUT_KEY}
    return _with_its(options, key_values, (*tpc_specs.check_decoder_settings(options, key_values), *unused))


def check_encoder_with_its(options: Mapping[str, Any], key_values: Mapping[str, str]) -> tuple[str, ...]:
    return _with_its(options, key_values, tpc_specs.check_encoder_settings(options, key_values))


def _with_its(options: Mapping[str, Any], key_values: Mapping[str, str], tpc_ignores: Iterable[str]) -> tuple[str, ...]:
    has_streams = shared_backend(options, key_values).backend != "cpu"
    return (
        *its_specs.tracker_settings(options, key_values).ignored_keys,
        *(key for key in tpc_ignores if key != STREAMS_KEY),
        *(() if has_streams else key_values.keys() & {STREAMS_KEY}),
    )
