"""o2flow-its-track-writer-workflow"""

from collections.abc import Mapping
from typing import Any

from o2flow.devices.command import workflow_command
from o2flow.devices.its.specs import TRACK_WRITER
from o2flow.framework.declaring.specs import DeviceSpec


@workflow_command([TRACK_WRITER])
def main(_: Mapping[str, Any]) -> list[DeviceSpec]:
    """Write ITS tracks and vertices to a ROOT file of plain columns."""
    return [TRACK_WRITER]
