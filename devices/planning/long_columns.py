"""A GPU that decodes the TPC's clusters also entropy-decodes their long columns, from the CTF's own words."""

from dataclasses import replace

from o2flow.devices.barrel.specs import shared_backend
from o2flow.devices.ctf.specs import DECODERS
from o2flow.devices.tpc.specs import (
    COMPRESSED_FLAT,
    LONG_COLUMNS,
    MOST_HALF_DECODED,
    MOST_HALF_DECODED_FOR_TRACKING,
    VERIFY,
    decodes,
    tracks,
)
from o2flow.framework.declaring.specs import DataSpec, DeviceSpec
from o2flow.framework.planning.plan import Plan


def with_long_columns_on_the_gpu(plan: Plan) -> Plan:
    """Only if no other device wants the compressed clusters on the host."""
    devices = plan.topology.devices
    for host in (device for device in devices if device.built_in[:1] == DECODERS["TPC"].built_in):
        takers = [
            plan.topology.device(name)
            for name in plan.topology.consumers(host.name)
            if COMPRESSED_FLAT in plan.topology.taken_outputs(host.name, [name])
        ]
        if len(takers) == 1 and _can_take_words(plan, gpu := takers[0]):
            words = next(spec for spec in host.inputs if spec.binding == "words")
            holds = MOST_HALF_DECODED_FOR_TRACKING if tracks(gpu) else MOST_HALF_DECODED
            changed = {
                host.name: replace(host, outputs=_or_half_decoded(host.outputs)),
                gpu.name: replace(gpu, inputs=(*_or_half_decoded(gpu.inputs), words), holds=holds),
            }
            return plan.with_devices(changed.get(device.name, device) for device in devices)
    return plan


def _can_take_words(plan: Plan, device: DeviceSpec) -> bool:
    """It pays only with many timeframes in flight, for which a limit of the GPU's memory would leave no room."""
    options = plan.configuration.device_options[device.name]
    if not device.built_in or not decodes(options) or options[VERIFY.name] or not plan.may_overlap(device.name):
        return False
    settings = shared_backend(options, plan.configuration.key_values)
    return settings.backend != "cpu" and settings.memory_limit is None


def _or_half_decoded(specs: tuple[DataSpec, ...]) -> tuple[DataSpec, ...]:
    return (*(replace(spec, optional=True) if spec == COMPRESSED_FLAT else spec for spec in specs), *LONG_COLUMNS)
