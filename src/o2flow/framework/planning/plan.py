"""What the driver and every device know of a run: its processes, and how they are wired."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pkgutil import resolve_name
from typing import NamedTuple, Self

from o2flow.framework.declaring.common_options import DEFAULT_SHM_BYTES, MAX_RESTARTS, RESUME, SHM_SEGMENT_SIZE
from o2flow.framework.declaring.specs import DeviceSpec, OptionValue
from o2flow.framework.planning.configuration import Configuration
from o2flow.framework.planning.lanes import MAX_LANES, process_ids
from o2flow.framework.planning.topology import CONDITIONS_DEVICE, Topology, build_topology

_CREDITS_PER_LANE = 4  # of the device with most lanes, wherever in the workflow it is
_CREDITS_OF_THE_DEFAULT = 5  # --shm-segment-size: those that one GPU usually needs
_MOST_CREDITS = 2 * MAX_LANES  # each is an open file


class Seat(NamedTuple):
    """The place of one process. A restarted process takes the seat of the dead one."""

    id: str
    device: str
    lane: int
    lanes: int

    def first_timeslice_from(self, timeslice: int) -> int:
        return timeslice + (self.lane - timeslice) % self.lanes


@dataclass(frozen=True)
class Plan:
    topology: Topology
    configuration: Configuration
    declared: "Plan | None" = None  # what the planner has made this one from
    shared_budget: int = 0  # bytes of shared memory, for all processes; 0 for no limit

    def as_run(self) -> "Plan":
        planner = self.configuration.planner
        return replace(resolve_name(planner)(self), declared=self) if planner else self

    def with_devices(self, devices: Iterable[DeviceSpec]) -> Self:
        """Wired anew. They keep the options and lanes of their names."""
        return replace(self, topology=build_topology(list(devices)))

    def with_options(self, device: str, values: Mapping[str, OptionValue]) -> Self:
        options = self.configuration.device_options
        options = options | {device: {**options[device], **values}}
        return replace(self, configuration=replace(self.configuration, device_options=options))

    def lanes(self, device: str) -> int:
        return self.configuration.lanes.get(device, 1)

    @cached_property
    def seats(self) -> dict[str, Seat]:
        """By id, producers ahead of their consumers."""
        conditions = [CONDITIONS_DEVICE] if self.topology.condition_clients else []
        seats: dict[str, Seat] = {}
        for device in conditions + [device.name for device in self.topology.devices]:
            lanes = self.lanes(device)
            seats |= {name: Seat(name, device, lane, lanes) for lane, name in enumerate(process_ids(device, lanes))}
        return seats

    def label(self, process: str) -> str:
        """Its name in O2's log lines, which scripts search: only lanes that the user has asked for have a number."""
        device = self.seats[process].device
        return process if (self.declared or self).lanes(device) > 1 else device

    def ids(self, *devices: str) -> list[str]:
        return [seat.id for seat in self.seats.values() if seat.device in devices]

    def peers(self, device: str) -> list[str]:
        """The processes that it exchanges messages with."""
        topology = self.topology
        if device == CONDITIONS_DEVICE:
            return self.ids(*topology.condition_clients)
        conditions = [CONDITIONS_DEVICE] if device in topology.condition_clients else []
        return self.ids(*topology.producers(device), *topology.consumers(device), *conditions)

    def needed_credits(self, device: str) -> int:
        """For each process: what its consumers hold, the next for each of their lanes, and one in the making."""
        consumers = map(self.topology.device, self.topology.consumers(device))
        wanted = max((self.lanes(each.name) * (each.holds + 1) for each in consumers), default=0)
        return math.ceil(wanted / self.lanes(device)) + 1

    def credits(self, device: str) -> int:
        """How many segments each of its processes has, and so how many large timeframes it may have in flight."""
        for_all_lanes = _CREDITS_PER_LANE * max(seat.lanes for seat in self.seats.values()) // self.lanes(device)
        return min(max(for_all_lanes, self.needed_credits(device) + 1), _MOST_CREDITS)

    def shm_limit(self, device: str) -> int:
        """For each of its processes. The default grows with what its consumers hold, as far as the budget lets it."""
        size: int = self.configuration[SHM_SEGMENT_SIZE]
        return (
            size * math.ceil(self.needed_credits(device) / _CREDITS_OF_THE_DEFAULT)
            if size == DEFAULT_SHM_BYTES
            else size
        )

    def keeps_journal(self, device: str) -> bool:
        """With --resume, a device that keeps state gets its finished timeframes again from a journal."""
        if not self.configuration[RESUME] or not self.topology.producers(device):
            return False
        return not self.topology.device(device).is_stateless

    def may_overlap(self, device: str) -> bool:
        """Not where a death must be blamed on one timeframe, or a timeframe comes in several calls."""
        takes_any = self.topology.device(device).completion_policy == "consumeWhenAny"
        return not (takes_any or self.may_restart(device) or self.keeps_journal(device))

    def may_restart(self, device: str) -> bool:
        return self.configuration[MAX_RESTARTS] > 0 and (
            device == CONDITIONS_DEVICE or self.topology.device(device).is_stateless
        )
