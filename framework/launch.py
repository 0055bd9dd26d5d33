"""All that the driver tells a device process, which reads it as JSON from stdin."""

from dataclasses import dataclass

from o2flow.framework.configuration import Configuration
from o2flow.framework.specs import DeviceSpec
from o2flow.framework.topology import Channel

CONDITIONS_DEVICE = "internal-dpl-ccdb-backend"


@dataclass(frozen=True)
class Launch:
    name: str
    devices: dict[str, DeviceSpec]  # all but the conditions device
    channels: tuple[Channel, ...]
    configuration: Configuration
    endpoints: dict[str, str]  # each device's ZeroMQ address
    segment_files: dict[str, tuple[int, ...]]  # inherited memfds: the device's own pool, and those of its producers
    janitor_pipe: int
    report_pipe: int

    @property
    def inherited_descriptors(self) -> list[int]:
        segment_files = [file for files in self.segment_files.values() for file in files]
        return [self.janitor_pipe, self.report_pipe, *segment_files]
