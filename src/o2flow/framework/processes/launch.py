"""All that the driver tells a device process, which reads it as JSON from stdin."""

from dataclasses import dataclass

from o2flow.framework.declaring.specs import DeviceSpec
from o2flow.framework.planning.plan import Plan, Seat

DEVICE_MODULE = "o2flow.framework.runtime.main"


@dataclass(frozen=True)
class Launch:
    id: str
    plan: Plan
    socket_directory: str
    segment_files: dict[str, tuple[int, ...]]  # inherited memfds: the process's own pool, and those of its producers
    board_file: int
    janitor_pipe: int
    report_pipe: int = -1
    restarts: int = 0  # how many processes have had this seat before
    set_aside: tuple[int, ...] = ()  # the timeslices that have killed two of them

    @property
    def seat(self) -> Seat:
        return self.plan.seats[self.id]

    @property
    def spec(self) -> DeviceSpec:
        return self.plan.topology.device(self.seat.device)

    @property
    def inherited_descriptors(self) -> list[int]:
        segment_files = [file for files in self.segment_files.values() for file in files]
        return [self.board_file, self.janitor_pipe, self.report_pipe, *segment_files]
