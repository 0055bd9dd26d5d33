"""The declaration of gpu-reconstruction, which hosts a device of the TPC, the ITS tracker, or both."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from o2flow.devices.common.options import GPU_DEVICE
from o2flow.devices.its import specs as its_specs
from o2flow.devices.tpc import specs as tpc_specs
from o2flow.framework.declaring.specs import DeviceSpec, conditions_of
from o2flow.tpc.keys import CUT_KEY, FIELD_KEY, HOST_THREADS_KEY, OLD_TIME_KEY, STREAMS_KEY, THREADS_KEY, TIME_KEY
from o2flow.tpc.settings import Settings

TPC_THREAD_KEYS = (THREADS_KEY, HOST_THREADS_KEY)
TRACKER_THREAD_KEYS = ("ITSCATrackerParam.nThreads", "ITSVertexerParam.nThreads")

_Check = Callable[[Mapping[str, Any], Mapping[str, str]], tuple[str, ...]]

# By setting: the host's keys, and the tracker's.
_SHARED = {
    "threads": (TPC_THREAD_KEYS, TRACKER_THREAD_KEYS),
    "streams": ((STREAMS_KEY,), ("ITSGpuTrackingParam.nStreams",)),
}


def gpu_reconstruction(*hosted: DeviceSpec) -> DeviceSpec:
    """It has the inputs, outputs, conditions and options of the devices that it hosts."""
    options = {option.name: option for device in hosted for option in device.options} | {GPU_DEVICE.name: GPU_DEVICE}
    of_tpc = (str(device.check_settings).partition(":")[2] for device in hosted if device.name.startswith("tpc-"))
    with_its = f"{next(of_tpc, 'check_settings')}_with_its"
    prefixes = (*tpc_specs.KEY_PREFIXES, *(prefix for device in hosted for prefix in device.key_prefixes))
    return DeviceSpec(
        "gpu-reconstruction",
        "o2flow.devices.barrel.gpu_reconstruction:GpuReconstruction",
        inputs=tuple(spec for device in hosted for spec in device.inputs),
        outputs=tuple(spec for device in hosted for spec in device.outputs),
        conditions=conditions_of(hosted),
        options=tuple(options.values()),
        check_settings=f"{__name__}:{with_its}" if hosts_its(options) else hosted[0].check_settings,
        key_prefixes=tuple(dict.fromkeys(prefixes)),
        built_in=("gpu-reconstruction", *(device.built_in[0] for device in hosted)),
    )


def hosts_its(options: Mapping[str, Any]) -> bool:
    return "tracking-mode" in options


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


def _with_its(check_tpc: _Check, options: Mapping[str, Any], key_values: Mapping[str, str]) -> tuple[str, ...]:
    has_streams = shared_backend(options, key_values).backend != "cpu"
    return (
        *its_specs.tracker_settings(options, key_values).ignored_keys,
        *(key for key in check_tpc(options, key_values) if key != STREAMS_KEY),
        *(() if has_streams else key_values.keys() & {STREAMS_KEY}),
    )


def _check_without_tpc(options: Mapping[str, Any], key_values: Mapping[str, str]) -> tuple[str, ...]:
    unused = key_values.keys() & {FIELD_KEY, TIME_KEY, OLD_TIME_KEY, CUT_KEY}
    return (*tpc_specs.check_decoder_settings(options, key_values), *unused)


# By the name of the TPC's own check.
check_settings_with_its = partial(_with_its, _check_without_tpc)
check_decoder_settings_with_its = partial(_with_its, tpc_specs.check_decoder_settings)
check_encoder_settings_with_its = partial(_with_its, tpc_specs.check_encoder_settings)
check_tracker_settings_with_its = partial(_with_its, tpc_specs.check_tracker_settings)
check_encoding_tracker_settings_with_its = partial(_with_its, tpc_specs.check_encoding_tracker_settings)
