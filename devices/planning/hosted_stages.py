"""The tracker's process runs the stages that take its tracks, which then stay on its GPU and are copied nowhere."""

from dataclasses import replace

from o2flow.barrel.settings import Step
from o2flow.devices.barrel.specs import hosts_its
from o2flow.devices.barrel.vertexing_specs import AOD_PRODUCER_WITHOUT_V0S, OPTION_OF, STAGES, THREADS, steps_of
from o2flow.devices.common.options import GPU_DEVICE
from o2flow.devices.planning.loads import gpu_platform
from o2flow.framework.declaring import common_options as common
from o2flow.framework.declaring.specs import DeviceSpec
from o2flow.framework.log import log
from o2flow.framework.planning.plan import Plan

_STABLE_NAMES = [stage.built_in for stage in STAGES]


def with_stages_in_the_tracker(plan: Plan) -> Plan:
    for name in [device.name for device in plan.topology.devices if device.built_in in _STABLE_NAMES]:
        stage, (host, *others) = plan.topology.device(name), map(plan.topology.device, plan.topology.producers(name))
        if not others and _can_host(plan, host, stage):
            log.info("%s runs in the process of %s", name, host.name)
            options = plan.configuration.device_options[name]
            own = {each.name: options[each.name] for each in OPTION_OF.values() if each.name in options}
            larger = replace(host, outputs=(*host.outputs, *stage.outputs))
            kept = (larger if device == host else device for device in plan.topology.devices if device != stage)
            plan = plan.with_options(host.name, own).with_devices(kept)
    return plan


def _can_host(plan: Plan, host: DeviceSpec, stage: DeviceSpec) -> bool:
    """Not where the user has given the stage lanes, CPU threads, a back end or options for its process."""
    options, of_host = (plan.configuration.device_options[each.name] for each in (stage, host))
    if not host.built_in or not hosts_its(of_host) or plan.lanes(stage.name) > 1:
        return False
    if stage.built_in == AOD_PRODUCER_WITHOUT_V0S.built_in and Step.V0S in steps_of(host):
        return False
    if any(options[each.name] not in (each.default, of_host[each.name]) for each in common.PER_DEVICE_OPTIONS):
        return False
    if options[GPU_DEVICE.name] and gpu_platform(plan, stage) != gpu_platform(plan, host):
        return False
    return bool(gpu_platform(plan, host)) or (options[THREADS.name] or 1) == 1
