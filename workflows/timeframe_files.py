"""o2flow-timeframe-writer-workflow and o2flow-timeframe-reader-workflow"""

from collections.abc import Mapping
from typing import Any

from o2flow.devices.command import workflow_command
from o2flow.devices.dpl.specs import DATASPEC, TIMEFRAME_READER, TIMEFRAME_WRITER, giving, name_option, taking
from o2flow.framework.declaring.specs import DeviceSpec


@workflow_command([TIMEFRAME_WRITER], (DATASPEC, name_option("device-name", TIMEFRAME_WRITER)))
def writer(options: Mapping[str, Any]) -> list[DeviceSpec]:
    """Record any messages of the workflow in a timeframe file.

    Example:
        o2flow-sim --output-dir sample
        o2flow-its-cluster-reader-workflow --input-dir sample |
        o2flow-timeframe-writer-workflow --run
    """
    return [taking(TIMEFRAME_WRITER, options["device-name"], options["dataspec"])]


@workflow_command([TIMEFRAME_READER], (DATASPEC, name_option("device-name", TIMEFRAME_READER)))
def reader(options: Mapping[str, Any]) -> list[DeviceSpec]:
    """Replay the messages of a timeframe file.

    Example:
        o2flow-sim --output-dir sample
        o2flow-its-cluster-reader-workflow --input-dir sample | o2flow-timeframe-writer-workflow --run
        o2flow-timeframe-reader-workflow |
        o2flow-its-reco-workflow --clusters-from-upstream --condition-backend file://sample/ccdb --run
    """
    return [giving(TIMEFRAME_READER, options["device-name"], options["dataspec"])]
