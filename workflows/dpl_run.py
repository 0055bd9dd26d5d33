"""o2flow-dpl-run"""

from collections.abc import Mapping
from typing import Any

from o2flow.devices.command import workflow_command
from o2flow.framework.declaring.specs import DeviceSpec


@workflow_command([])
def main(_: Mapping[str, Any]) -> list[DeviceSpec]:
    """Run the workflow on stdin, from a pipe or a saved dump. It adds no device."""
    return []
