"""o2flow-dpl-output-proxy and o2flow-dpl-raw-proxy"""

from collections.abc import Mapping
from typing import Any

from o2flow.devices.command import workflow_command
from o2flow.devices.dpl.specs import DATASPEC, INPUT_PROXY, OUTPUT_PROXY, giving, name_option, taking
from o2flow.framework.declaring.specs import DeviceSpec, OptionSpec


def _options(device: DeviceSpec, sporadic: str) -> tuple[OptionSpec, ...]:
    is_sporadic = OptionSpec(sporadic, "flag", "What --dataspec names may be absent from a timeframe.", False)
    return DATASPEC, name_option("proxy-name", device), is_sporadic


@workflow_command([OUTPUT_PROXY], _options(OUTPUT_PROXY, "sporadic-inputs"))
def output_proxy(options: Mapping[str, Any]) -> list[DeviceSpec]:
    """Send timeframes to the o2flow-dpl-raw-proxy of another workflow.

    Example:
        o2flow-sim --output-dir sample
        o2flow-its-cluster-reader-workflow --input-dir sample | o2flow-dpl-output-proxy --run &
        o2flow-dpl-raw-proxy |
        o2flow-its-reco-workflow --clusters-from-upstream --condition-backend file://sample/ccdb --run
    """
    return [taking(OUTPUT_PROXY, options["proxy-name"], options["dataspec"], options["sporadic-inputs"])]


@workflow_command([INPUT_PROXY], _options(INPUT_PROXY, "sporadic-outputs"))
def input_proxy(options: Mapping[str, Any]) -> list[DeviceSpec]:
    """Take timeframes from the o2flow-dpl-output-proxy of another workflow.

    Example:
        o2flow-sim --output-dir sample
        o2flow-its-cluster-reader-workflow --input-dir sample | o2flow-dpl-output-proxy --run &
        o2flow-dpl-raw-proxy |
        o2flow-its-reco-workflow --clusters-from-upstream --condition-backend file://sample/ccdb --run
    """
    return [giving(INPUT_PROXY, options["proxy-name"], options["dataspec"], options["sporadic-outputs"])]
