"""Merges the options of all stages into the values that the driver and each device run with."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, TypeVar

from o2flow.errors import UserError
from o2flow.framework import run_clock
from o2flow.framework.common_options import (
    CONDITION_BACKEND,
    DISABLE_MC,
    DRIVER_OPTIONS,
    PER_DEVICE_OPTIONS,
    SESSION,
    SEVERITY,
    SHM_SEGMENT_SIZE,
)
from o2flow.framework.key_values import key_prefixes, keys_beginning
from o2flow.framework.options import parse_quoted_options
from o2flow.framework.run_clock import RunClock, make_run_clock
from o2flow.framework.snapshot import snapshot_directory
from o2flow.framework.specs import DeviceSpec, OptionSpec, OptionValue
from o2flow.framework.suggestions import did_you_mean
from o2flow.framework.workflow import QuotedOptions, Stage, Workflow

T = TypeVar("T")

_SCRIPT_KEY_PREFIX = "keyval."


@dataclass(frozen=True)
class Configuration:
    severity: str
    conditions_directory: str
    session: str
    shm_limit: int
    use_mc: bool
    clock: RunClock
    key_values: dict[str, str]  # without those that the framework reads or ignores
    ignored_keys: tuple[str, ...]
    device_options: dict[str, dict[str, OptionValue]]


def configure(workflow: Workflow) -> Configuration:
    """Raises UserError for conflicts and bad settings. What may be meant for a later stage is let through."""
    driver = _driver_options(workflow.stages)
    all_keys = _agreed("", [(stage, _meaningful_keys(stage)) for stage in workflow.stages])
    key_values = {key: value for key, value in all_keys.items() if not key.startswith(run_clock.KEY_PREFIX)}
    options = {device.name: _device_options(device, workflow.stages, driver) for device in workflow.devices}
    ignored = {key for stage in workflow.stages for key in stage.key_values if key not in all_keys}
    for device in workflow.devices:
        if device.check_settings:
            own_keys = keys_beginning(key_prefixes(device), key_values)
            ignored.update(resolve_name(device.check_settings)(options[device.name], own_keys))
    return Configuration(
        severity=driver[SEVERITY.name],
        conditions_directory=snapshot_directory(driver[CONDITION_BACKEND.name]),
        session=driver[SESSION.name] or f"dpl_{os.getpid()}",
        shm_limit=driver[SHM_SEGMENT_SIZE.name],
        use_mc=not driver[DISABLE_MC.name],
        clock=make_run_clock(all_keys),
        key_values=key_values,
        ignored_keys=tuple(sorted(ignored)),
        device_options=options,
    )


def check_all_is_used(workflow: Workflow, configuration: Configuration) -> None:
    """For the whole pipe: every --<device> and every key must have reached a device."""
    names = [device.name for device in workflow.devices]
    for stage in workflow.stages:
        for quoted in stage.quoted_options:
            if quoted.device not in names:
                hint = did_you_mean(f"--{quoted.device}", [*stage.option_names, *(f"--{name}" for name in names)])
                raise UserError(
                    f"--{quoted.device} is neither an option of {stage.executable} "
                    f"nor a device of this workflow ({', '.join(names)}).{hint}"
                )
    prefixes = tuple(dict.fromkeys(prefix for device in workflow.devices for prefix in key_prefixes(device)))
    for key in sorted(configuration.key_values.keys() - keys_beginning(prefixes, configuration.key_values).keys()):
        hint = f" Their keys begin with {' or '.join(prefixes)}." if prefixes else ""
        raise UserError(f"Inexistant ConfigurableParam key: {key}. No device of this workflow takes it.{hint}")


def _meaningful_keys(stage: Stage) -> dict[str, str]:
    return {
        key: value
        for key, value in stage.key_values.items()
        if not key.startswith(_SCRIPT_KEY_PREFIX) and key not in run_clock.IGNORED_KEYS
    }


def _driver_options(stages: Sequence[Stage]) -> dict[str, Any]:
    given: list[tuple[Stage, dict[str, Any]]] = [(stage, dict(stage.driver_options)) for stage in stages]
    # As in O2, stages may ask for different amounts of shared memory, and the largest wins.
    sizes = [values.pop(SHM_SEGMENT_SIZE.name) for _, values in given if SHM_SEGMENT_SIZE.name in values]
    largest = {SHM_SEGMENT_SIZE.name: max(sizes)} if sizes else {}
    return _defaults(DRIVER_OPTIONS) | _agreed("--", given) | largest


def _device_options(device: DeviceSpec, stages: Sequence[Stage], driver: dict[str, Any]) -> dict[str, OptionValue]:
    plain = [(stage, stage.device_options.get(device.name, {})) for stage in stages]
    quoted = [
        (stage, _parse(device, options))
        for stage in stages
        for options in stage.quoted_options
        if options.device == device.name
    ]
    prefix = f"{device.name}'s --"
    defaults = _defaults(device.options) | {SEVERITY.name: driver[SEVERITY.name]}
    return defaults | _agreed(prefix, plain) | _agreed(prefix, quoted)


def _parse(device: DeviceSpec, quoted: QuotedOptions) -> dict[str, OptionValue]:
    try:
        return parse_quoted_options((*device.options, *PER_DEVICE_OPTIONS), quoted.text)
    except UserError as error:
        raise UserError(f'in --{device.name} "{quoted.text}": {error}') from None


def _defaults(specs: Iterable[OptionSpec]) -> dict[str, OptionValue]:
    return {spec.name: spec.default for spec in specs if spec.refusal is None}


def _agreed(prefix: str, given: Iterable[tuple[Stage, Mapping[str, T]]]) -> dict[str, T]:
    first: dict[str, tuple[Stage, T]] = {}
    for stage, values in given:
        for name, value in values.items():
            earlier_stage, earlier_value = first.setdefault(name, (stage, value))
            if value != earlier_value:
                raise UserError(
                    f"conflicting values for {prefix}{name}: '{earlier_value}' on {earlier_stage.executable} "
                    f"and '{value}' on {stage.executable}"
                )
    return {name: value for name, (_, value) in first.items()}
