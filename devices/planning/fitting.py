"""Gives the devices the lanes, threads and memory that the user has left open.

The work of all devices, spread over the cores and GPUs, gives the best pace. Each device gets the lanes to keep it.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from o2flow.devices.planning.loads import Load, gpu_platform, load_of
from o2flow.framework.declaring import common_options as common
from o2flow.framework.declaring.specs import DeviceSpec
from o2flow.framework.log import log
from o2flow.framework.planning.lanes import MAX_LANES, process_ids
from o2flow.framework.planning.plan import Plan
from o2flow.machine import CORES_VARIABLE, all_cores, count_visible_gpus, memory_bytes
from o2flow.tpc.keys import NUMBER_KEY, POOL_KEY

_READER_MS = 2.0  # No pace is better than one source's.
_SHARED_BYTES, _CORES_OF_SHARED_BYTES = 10 * 10**9, 16  # With these, a run stays below 16 GB.
_START_CUDA = "o2flow.compute.early_start:start_cuda"
# Limits of one process, which lanes would multiply.
_MEMORY_KEYS = ("ITSCATrackerParam.maxMemory", "ITSVertexerParam.maxMemory", POOL_KEY)


class Machine(NamedTuple):
    cores: int
    memory_bytes: int
    gpus: Mapping[str, int]  # by platform

    @classmethod
    def here(cls) -> "Machine":
        return cls(all_cores(), memory_bytes(), {name: count_visible_gpus(name) for name in ("cuda", "hip")})


class _Sharing(NamedTuple):
    spare_capacity: float  # so that a light device does not hold up the others when they share its cores
    cores_per_process: float  # of one device: the readers and writers need cores too
    round_threads: Callable[[float], int]


_USUAL = _Sharing(1.25, 2.5, math.ceil)
# Several writers keep all cores busy. A lane then takes longer, and its threads would only wait for each other.
_BESIDE_SEVERAL_WRITERS = _Sharing(1.6, 1.75, math.floor)


class _Work(NamedTuple):
    device: DeviceSpec
    load: Load
    gpus: int  # 0 on the CPU


def fitted(plan: Plan, machine: Machine) -> Plan:
    works = [
        _Work(device, load, _gpus_for(plan, device, machine))
        for device in plan.topology.devices
        if (load := load_of(device))
    ]
    plan = _with_memory(plan, machine, gpus=max((work.gpus for work in works), default=0))
    pace_ms = max(
        _READER_MS,
        sum(work.load.core_ms for work in works if not work.gpus) / machine.cores,
        sum(work.load.gpu_ms / work.gpus for work in works if work.gpus),
        *(work.load.serial_ms for work in works),
    )
    writers = [each.name for each in plan.topology.devices if each.has_file_per_lane and plan.lanes(each.name) > 1]
    for name in writers:
        plan = _with_cores(plan, name, math.ceil(machine.cores / plan.lanes(name)))
    sharing, choices = _BESIDE_SEVERAL_WRITERS if writers else _USUAL, []
    for work in (work for work in works if work.device.is_stateless):
        name, threads = work.device.name, 0
        if _may_choose_lanes(plan, work):
            lanes = work.gpus or _lanes_on_cpu(plan, work.load, machine.cores, pace_ms, sharing)
            lanes = min(lanes, _most_lanes(plan, name))
            plan = _configured(plan, lanes=plan.configuration.lanes | {name: lanes})
        if work.load.threads and not work.gpus and not _has_threads(plan, work):
            threads = max(sharing.round_threads(machine.cores / plan.lanes(name)), 1)
        choices.append((work, threads))
    for work, threads in choices:  # only now, since devices may share a key
        plan = _with_threads(plan, work, threads) if threads else plan
    if said := [_in_words(plan, work, threads) for work, threads in choices if threads or work.gpus > 1]:
        log.info("On %d core(s): %s", machine.cores, "; ".join(said))
    on_gpus = {work.device.name: _on_a_gpu(plan, work.device, work.load) for work in works if work.gpus}
    return plan.with_devices(on_gpus.get(device.name, device) for device in plan.topology.devices)


def _gpus_for(plan: Plan, device: DeviceSpec, machine: Machine) -> int:
    """One that is missing is for the device to report."""
    if not (platform := gpu_platform(plan, device)):
        return 0
    return 1 if _names_its_gpu(plan, device) else max(machine.gpus[platform], 1)


def _names_its_gpu(plan: Plan, device: DeviceSpec) -> bool:
    return NUMBER_KEY.startswith(device.key_prefixes) and "-" not in plan.configuration.key_values.get(NUMBER_KEY, "-1")


def _on_a_gpu(plan: Plan, device: DeviceSpec, load: Load) -> DeviceSpec:
    starts_early = gpu_platform(plan, device) == "cuda" and not _names_its_gpu(plan, device)
    return replace(device, holds=max(device.holds, load.holds), prelude=_START_CUDA if starts_early else None)


def _with_memory(plan: Plan, machine: Machine, gpus: int) -> Plan:
    """A --shm-segment-size above the default is room that the user wants to be used."""
    size = plan.configuration[common.SHM_SEGMENT_SIZE]
    budget = min(_SHARED_BYTES * max(gpus, machine.cores // _CORES_OF_SHARED_BYTES, 1), machine.memory_bytes // 2)
    return replace(plan, shared_budget=max(budget, size) if size > common.DEFAULT_SHM_BYTES else budget)


def _may_choose_lanes(plan: Plan, work: _Work) -> bool:
    """Not where the user has sized the device, or has said how its process is started."""
    configuration, device = plan.configuration, work.device
    options = configuration.device_options[device.name]
    if device.name in configuration.lanes or any(options[option.name] for option in common.PROCESS_OPTIONS):
        return False
    if plan.seats.keys() & set(process_ids(device.name, MAX_LANES)):
        return False
    has_limit = any(key in configuration.key_values and key.startswith(device.key_prefixes) for key in _MEMORY_KEYS)
    return bool(work.gpus) or not (has_limit or _has_threads(plan, work))


def _lanes_on_cpu(plan: Plan, load: Load, cores: int, pace_ms: float, sharing: _Sharing) -> int:
    wanted = math.ceil(min(sharing.spare_capacity * load.core_ms / pace_ms, cores) / load.cores_per_lane)
    return max(1, int(min(wanted, cores / sharing.cores_per_process, plan.shared_budget / 1e9 / load.lane_gigabytes)))


def _most_lanes(plan: Plan, device: str) -> int:
    """No more than there can be timeframes at a time."""
    options = plan.configuration.device_options
    limits = [options[source].get("max-tf") for source in plan.topology.sources_of(device)]
    limits += [plan.configuration[common.RATE_LIMIT], MAX_LANES]
    return min(limit for limit in limits if isinstance(limit, int) and limit > 0)


def _has_threads(plan: Plan, work: _Work) -> bool:
    given = {**plan.configuration.key_values, **plan.configuration.device_options[work.device.name]}
    return any(given.get(name) for name in work.load.threads)


def _with_threads(plan: Plan, work: _Work, threads: int) -> Plan:
    name = work.load.threads[0]
    if name in plan.configuration.device_options[work.device.name]:
        return plan.with_options(work.device.name, {name: threads})
    return _configured(plan, key_values=plan.configuration.key_values | {name: str(threads)})


def _with_cores(plan: Plan, device: str, cores: int) -> Plan:
    """For each of its lanes. The user's own variables come later, and so win."""
    given = plan.configuration.device_options[device][common.ENVIRONMENT.name]
    return plan.with_options(device, {common.ENVIRONMENT.name: f"{CORES_VARIABLE}={cores} {given}"})


def _configured(plan: Plan, **changes: Any) -> Plan:
    return replace(plan, configuration=replace(plan.configuration, **changes))


def _in_words(plan: Plan, work: _Work, threads: int) -> str:
    means = f"of {threads} thread(s)" if threads else f"on {work.gpus} GPUs"
    return f"{work.device.name} has {plan.lanes(work.device.name)} lane(s) {means}"
