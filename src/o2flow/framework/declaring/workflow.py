"""A workflow as it grows along a shell pipe, and its JSON form."""

import json
from dataclasses import asdict, dataclass

from o2flow.errors import UserError
from o2flow.framework.declaring.plain_data import rebuild
from o2flow.framework.declaring.specs import DeviceSpec, OptionValue

FORMAT_VERSION = 3
_READABLE_VERSIONS = (2, 3)  # the later only adds a field, which has a default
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


@dataclass(frozen=True)
class Workflow:
    devices: tuple[DeviceSpec, ...] = ()
    stages: tuple[Stage, ...] = ()


def to_json(workflow: Workflow) -> str:
    plain = asdict(workflow)
    content = {"version": FORMAT_VERSION, "note": _NOTE, "workflow": plain["devices"], "metadata": plain["stages"]}
    return json.dumps(content, indent=1) + "\n"


def from_json(text: str) -> Workflow:
    try:
        plain = json.loads(text)
        if plain.get("version") not in _READABLE_VERSIONS:
            raise UserError(
                f"the workflow on stdin has format version {plain.get('version')}, and this o2flow reads "
                f"versions 2 and {FORMAT_VERSION}. All commands of a pipe must come from one installation."
            )
        return rebuild(Workflow, {"devices": plain.get("workflow"), "stages": plain.get("metadata")})
    except (ValueError, TypeError, RecursionError) as error:
        raise UserError(f"the workflow on stdin is cut short or damaged: {error}") from None
