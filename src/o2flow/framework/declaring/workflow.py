"""A workflow as it grows along a shell pipe, and its JSON form."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

from o2flow.framework.declaring.specs import DeviceSpec, OptionValue
from o2flow.framework.declaring.vocabulary import Vocabulary

FORMAT_VERSION = 4
_ONLY_BUILT_IN = ("built_in", "obeys_root_layout", "has_file_per_lane", "is_fallback", "holds", "prelude")
_NOTE = "Nothing has run. Pipe this into another o2flow command, or give the last one --run."


@dataclass(frozen=True)
class QuotedOptions:
    """One --<device> "…". It is parsed once the device is known, which may be further down the pipe."""

    device: str
    text: str


@dataclass(frozen=True)
class Stage:
    """What the user typed on one command. Defaults are left out, so that they conflict with nothing."""

    executable: str
    driver_options: dict[str, OptionValue]
    device_options: dict[str, dict[str, OptionValue]]
    quoted_options: tuple[QuotedOptions, ...]
    key_values: dict[str, str]
    option_names: tuple[str, ...]  # to suggest, should a --<device> turn out to be a misspelt option
    accepted: tuple[str, ...] = ()  # without effect
    refusals: tuple[str, ...] = ()  # they travel down the pipe, whose last command tells them all


@dataclass(frozen=True)
class Workflow:
    devices: tuple[DeviceSpec, ...] = ()
    stages: tuple[Stage, ...] = ()
    vocabulary: Vocabulary = field(default_factory=Vocabulary, compare=False)


# The inverse of `to_json`. It must know the built-in devices, so the framework is given it.
WorkflowReader = Callable[[str], Workflow]


def to_json(workflow: Workflow) -> str:
    devices, stages = [_saved(device) for device in workflow.devices], [asdict(stage) for stage in workflow.stages]
    content = {"version": FORMAT_VERSION, "note": _NOTE, "workflow": devices, "metadata": stages}
    return json.dumps(content, indent=1) + "\n"


def _saved(device: DeviceSpec) -> dict[str, Any]:
    """A built-in device is declared anew by the release that reads it. A user's is not, which would run its script."""
    if device.built_in:
        return {"name": device.name, "built_in": device.built_in}
    return {name: value for name, value in asdict(device).items() if name not in _ONLY_BUILT_IN}
