"""What the driver and every device know of a run: its processes, and how they are wired."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from o2flow.framework.declaring.common_options import MAX_RESTARTS, RESUME
from o2flow.framework.planning.configuration import Configuration
from o2flow.framework.planning.lanes import MAX_LANES, process_ids
from o2flow.framework.planning.topology import CONDITIONS_DEVICE, Topology

_CREDITS_PER_LANE = 4  # three timeframes at work on a GPU, and the next waiting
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

    @cached_property
    def seats(self) -> dict[str, Seat]:
        """By id, producers ahead of their consumers."""
        conditions = [CONDITIONS_DEVICE] if self.topology.condition_clients else []
        seats: dict[str, Seat] = {}
        for device in conditions + [device.name for device in self.topology.devices]:
            lanes = self.configuration.lanes.get(device, 1)
            seats |= {name: Seat(name, device, lane, lanes) for lane, name in enumerate(process_ids(device, lanes))}
        return seats

    def ids(self, *devices: str) -> list[str]:
        return [seat.id for seat in self.seats.values() if seat.device in devices]

    def peers(self, device: str) -> list[str]:
        """The processes that it exchanges messages with."""
        topology = self.topology
        if device == CONDITIONS_DEVICE:
            return self.ids(*topology.condition_clients)
        conditions = [CONDITIONS_DEVICE] if device in topology.condition_clients else []
        return self.ids(*topology.producers(device), *topology.consumers(device), *conditions)

    def credits(self, device: str) -> int:
        """How many large timeframes each of its processes may have in flight: enough to keep all lanes busy."""
        lanes = self.configuration.lanes
        return min(_CREDITS_PER_LANE * max(lanes.values(), default=1) // lanes.get(device, 1), _MOST_CREDITS)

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
