"""o2flow-its-track-writer-workflow"""

from o2flow.devices.command import fixed_command
from o2flow.devices.its.specs import TRACK_WRITER

main = fixed_command("Write ITS tracks and vertices to a ROOT file of plain columns.", TRACK_WRITER)
