"""The values that the driver and each device run with."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from o2flow.errors import UserError
from o2flow.framework.conditions.settings import ConditionSettings
from o2flow.framework.declaring import common_options as common
from o2flow.framework.declaring.specs import OptionSpec, OptionValue
from o2flow.framework.planning.run_clock import RunClock

_LANE = re.compile(r"\{timeslice(\d{1,9})\}")


@dataclass(frozen=True)
class Configuration:
    driver_options: dict[str, OptionValue]
    device_options: dict[str, dict[str, OptionValue]]
    lanes: dict[str, int]  # of the devices that --pipeline names
    conditions: ConditionSettings
    clock: RunClock
    key_values: dict[str, str]  # without those that the framework reads or ignores
    accepted: tuple[str, ...]  # the options and keys that have no effect
    commands: tuple[str, ...]  # the stages of the pipe
    planner: str = ""  # the vocabulary's

    def __getitem__(self, option: OptionSpec) -> Any:
        return self.driver_options[option.name]

    def command_prefix(self, device: str) -> list[str]:
        return _words(common.CHILD_DRIVER, self.device_options[device])

    def environment(self, device: str, lane: int) -> dict[str, str]:
        words = _words(common.ENVIRONMENT, self.device_options[device])
        for word in words:
            if not re.match(r"\w+=", word):
                raise UserError(f"--environment takes NAME=VALUE, not '{word}'")
        return dict(_LANE.sub(lambda found: str(lane + int(found[1])), word).split("=", 1) for word in words)


def _words(option: OptionSpec, values: Mapping[str, OptionValue]) -> list[str]:
    try:
        return shlex.split(str(values[option.name]))
    except ValueError as error:
        raise UserError(f"--{option.name} {values[option.name]}: {error}") from None
