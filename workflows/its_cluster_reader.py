"""o2flow-its-cluster-reader-workflow"""

from collections.abc import Mapping
from typing import Any

from o2flow.devices.command import workflow_command
from o2flow.devices.its.specs import CLUSTER_READER
from o2flow.framework.declaring.specs import DeviceSpec


@workflow_command([CLUSTER_READER])
def main(_: Mapping[str, Any]) -> list[DeviceSpec]:
    """Read ITS clusters from a file that O2 or o2flow-sim wrote."""
    return [CLUSTER_READER]
