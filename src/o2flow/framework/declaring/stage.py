"""What the user has typed on one command, sorted by where it applies."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import click

from o2flow.errors import UserError
from o2flow.framework.conditions.settings import normal_url
from o2flow.framework.declaring import common_options as common
from o2flow.framework.declaring.config_files import read_config_file
from o2flow.framework.declaring.key_values import parse_key_values
from o2flow.framework.declaring.specs import DeviceSpec, OptionSpec
from o2flow.framework.declaring.typed import Typed
from o2flow.framework.declaring.vocabulary import Vocabulary
from o2flow.framework.declaring.workflow import QuotedOptions, Stage
from o2flow.framework.planning import run_clock

_KEYS_VARIABLE = "O2_DPL_MVBIAS"  # Production gives the keys that shift the mean vertex in it.
_NO_TIMING_FILE = (None, "hbfutils", "none")


def make_stage(
    executable: str,
    given: Mapping[str, Any],
    devices: Sequence[DeviceSpec],
    quoted: tuple[QuotedOptions, ...],
    option_names: Sequence[str],
) -> Stage:
    driver_options = _values_of((*common.DRIVER_OPTIONS, *(() if devices else common.PROCESS_OPTIONS)), given)
    if common.CONDITION_BACKEND.name in given:
        driver_options[common.CONDITION_BACKEND.name] = normal_url(given[common.CONDITION_BACKEND.name])
    device_options = {device.name: _values_of((*device.options, *common.PROCESS_OPTIONS), given) for device in devices}
    return Stage(executable, driver_options, device_options, quoted, _key_values(given), tuple(option_names))


def check_options_have_a_device(
    given: Typed, devices: Sequence[DeviceSpec], possible_devices: Sequence[DeviceSpec], vocabulary: Vocabulary
) -> None:
    """But for those that O2's command takes without their device."""
    in_use = {option.name for device in devices for option in device.options}
    for device in possible_devices:
        for name in sorted(_values_of(device.options, given).keys() - in_use):
            if any(option.name == name and option.is_idle for option in vocabulary.options_of([device.name])):
                given.accepted.append(f"--{name}")
            elif device.name in [used.name for used in devices]:
                raise UserError(f"--{name} belongs to a job of {device.name} that this command line leaves out")
            else:
                raise UserError(f"--{name} belongs to {device.name}, which this command line leaves out")


def refuse_timing_from_root_file(given: Typed) -> None:
    text = str(given.get(common.HBFUTILS_CONFIG.name, ""))
    if any(part == "upstream" or part.endswith(".root") for part in text.split(",")):
        given.refuse(f"--hbfutils-config {text}", "timeframes are placed by their data and by the HBFUtils keys")
        del given[common.HBFUTILS_CONFIG.name]


def split_off_quoted_options(
    arguments: Sequence[str], parameters: Sequence[click.Parameter], devices: Sequence[DeviceSpec]
) -> tuple[list[str], tuple[QuotedOptions, ...]]:
    """Take out each --<device> "…". Devices of other stages are unknown here, so they go by their looks."""
    options = {name: option for option in parameters for name in option.opts}
    own_devices = {f"--{device.name}" for device in devices} - options.keys()
    own_arguments, quoted, rest = [], [], list(arguments)
    while rest:
        name, equals, attached = rest[0].partition("=")
        length, value = (1, attached) if equals or len(rest) == 1 else (2, rest[1])
        looks_quoted = value.lstrip().startswith("-") and (bool(equals) or value not in options)
        if name in own_devices or (name.startswith("--") and name not in options and looks_quoted):
            if not equals and len(rest) == 1:
                raise UserError(f"{name} needs the device's options, in quotes")
            quoted.append(QuotedOptions(name.removeprefix("--"), value))
        else:
            length = 1 if getattr(options.get(name), "is_flag", True) else length
            own_arguments += rest[:length]
        del rest[:length]
    return own_arguments, tuple(quoted)


def _values_of(specs: Sequence[OptionSpec], given: Mapping[str, Any]) -> dict[str, Any]:
    return {spec.name: given[spec.name] for spec in specs if spec.name in given}


def _key_values(given: Mapping[str, Any]) -> dict[str, str]:
    values: dict[str, str] = {}
    if (timing_file := given.get(common.HBFUTILS_CONFIG.name)) not in _NO_TIMING_FILE:
        # O2's digitizer writes all its parameters into that file.
        in_file = read_config_file(str(timing_file))
        values |= {key: value for key, value in in_file.items() if key.startswith(run_clock.KEY_PREFIX)}
        if not values:
            raise UserError(f"--hbfutils-config {timing_file} has no HBFUtils keys")
    if config_file := given.get(common.CONFIG_FILE.name):
        if not (in_file := read_config_file(config_file)):
            click.echo(f"[WARN] --configFile {config_file} has no keys", err=True)
        values |= in_file
    values |= parse_key_values(given.get(common.KEY_VALUES.name, ""))
    return values | parse_key_values(os.environ.get(_KEYS_VARIABLE, ""))
