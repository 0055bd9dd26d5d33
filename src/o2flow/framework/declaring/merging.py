"""Merges the stages of a pipe: their devices into one list, and their options into one configuration."""

import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any, TypeVar

from o2flow.errors import NotSupportedError, UserError
from o2flow.framework.conditions.settings import check_settings_apply, make_condition_settings
from o2flow.framework.declaring import common_options as common
from o2flow.framework.declaring.key_values import keys_beginning
from o2flow.framework.declaring.options import checked_values, option_hint, parse_quoted_options
from o2flow.framework.declaring.queries import pattern_of
from o2flow.framework.declaring.specs import ConditionSpec, DataSpec, DeviceSpec, OptionSpec, OptionValue
from o2flow.framework.declaring.typed import Typed
from o2flow.framework.declaring.vocabulary import Vocabulary
from o2flow.framework.declaring.workflow import QuotedOptions, Stage, Workflow
from o2flow.framework.planning import run_clock
from o2flow.framework.planning.configuration import Configuration
from o2flow.framework.planning.lanes import check_lanes, parse_pipeline
from o2flow.framework.planning.run_clock import make_run_clock
from o2flow.framework.planning.topology import CONDITIONS_DEVICE
from o2flow.machine import all_cores

T = TypeVar("T")

_NEEDED_OPTION = {common.CHECKPOINT_DIR: common.RESUME, common.MONITORING_DUMP: common.MONITORING}
_CONDITIONS_SPEC = DeviceSpec(CONDITIONS_DEVICE, "")


def extended(workflow: Workflow, stage: Stage, devices: Sequence[DeviceSpec]) -> Workflow:
    """A device that an earlier stage has declared is kept once, in the fuller form: that stage may be an old dump."""
    earlier = [next((new for new in devices if _covers(new, old)), old) for old in workflow.devices]
    added = [new for new in devices if not any(_covers(old, new) for old in earlier)]
    needed = (device for device in (*earlier, *added) if not _gives_way(device, [*earlier, *added]))
    return replace(workflow, devices=tuple(needed), stages=(*workflow.stages, stage))


def _gives_way(reader: DeviceSpec, devices: Sequence[DeviceSpec]) -> bool:
    made = (pattern_of(spec) for device in devices if not device.is_fallback for spec in device.outputs)
    return reader.is_fallback and any(map(pattern_of(reader.outputs[0]).overlaps, made))


def _covers(full: DeviceSpec, other: DeviceSpec) -> bool:
    """Whether it is the same device, with at most more options and more optional inputs, outputs and conditions."""

    def core(device: DeviceSpec) -> DeviceSpec:
        return replace(device, inputs=(), outputs=(), conditions=(), options=(), built_in=())

    def options(device: DeviceSpec) -> set[OptionSpec]:
        return {replace(option, help="") for option in device.options}

    return (
        core(full) == core(other)
        and options(full) >= options(other)
        and _adds_only_optional(full.inputs, other.inputs)
        and _adds_only_optional(full.outputs, other.outputs)
        and _adds_only_optional(full.conditions, other.conditions)
    )


def _adds_only_optional(full: Sequence[DataSpec | ConditionSpec], other: Sequence[DataSpec | ConditionSpec]) -> bool:
    """Inputs that take many are the user's choice of what to record or send, which must not be widened."""
    added = set(full) - set(other)
    return set(other) <= set(full) and all(spec.optional and not getattr(spec, "many", False) for spec in added)


def configure(workflow: Workflow) -> Configuration:
    """Raises UserError for conflicts and bad settings, and NotSupportedError with the refusals of all stages.

    What may be meant for a later stage is let through.
    """
    stages, notes = workflow.stages, _Notes(workflow.stages)
    driver = _driver_options(stages)
    all_keys = _agreed("", [(stage, _keys_for_devices(stage, workflow.vocabulary, notes)) for stage in stages])
    key_values = {key: value for key, value in all_keys.items() if not key.startswith(run_clock.KEY_PREFIX)}
    devices = (*workflow.devices, _CONDITIONS_SPEC)
    options = {device.name: _device_options(device, workflow, driver, notes) for device in devices}
    notes.accepted += sorted(_unused_keys(workflow, options, key_values, notes))
    pipelines = [(stage, parse_pipeline(str(stage.driver_options.get(common.PIPELINE.name, "")))) for stage in stages]
    lanes = _agreed("the lanes of ", pipelines)
    for name in _absent_devices(workflow, lanes):
        notes.accepted.append(f"--pipeline {name}:{lanes.pop(name)}")
    named = (quoted.device for stage in stages for quoted in stage.quoted_options)
    notes.accepted += [f"--{name}" for name in _absent_devices(workflow, named)]
    notes.raise_refusals()
    return Configuration(
        driver_options=driver,
        device_options=options,
        lanes=lanes,
        conditions=make_condition_settings(driver),
        clock=make_run_clock(all_keys),
        key_values=key_values,
        accepted=tuple(sorted(set(notes.accepted))),
        commands=tuple(stage.executable for stage in stages),
        planner=workflow.vocabulary.planner,
    )


def check_whole_pipe(workflow: Workflow, configuration: Configuration) -> Configuration:
    """At the last stage: every option and every key must have reached something that it applies to, or be O2's.

    The result lists as accepted those too that only the whole pipe shows to have no effect.
    """
    _check_quoted_options(workflow)
    _check_options_of_fallbacks(workflow)
    all_cores()  # checks its variable
    check_lanes(configuration.lanes, workflow.devices, configuration[common.RESUME])
    idle = [*check_settings_apply(configuration.conditions, workflow.devices)]
    has_writer = any(device.obeys_root_layout for device in workflow.devices)
    if configuration[common.ROOT_LAYOUT] != common.ROOT_LAYOUT.default and not has_writer:
        idle.append(f"--{common.ROOT_LAYOUT.name}")
    prefixes = tuple(prefix for device in workflow.devices for prefix in device.key_prefixes)
    taken = keys_beginning(prefixes, configuration.key_values).keys() - configuration.accepted
    for key in sorted(configuration.key_values.keys() - taken):
        if not workflow.vocabulary.is_obeyed(key):
            hint = workflow.vocabulary.key_hint(key)
            raise UserError(f"Inexistant ConfigurableParam key: {key}. No device of this workflow takes it.{hint}")
    for option, needed in _NEEDED_OPTION.items():
        if configuration[option] != option.default and not configuration[needed]:
            raise UserError(f"--{option.name} needs --{needed.name}")
    for device in configuration.device_options:
        configuration.environment(device, lane=0)
        for program in configuration.command_prefix(device)[:1]:
            if not shutil.which(program):
                raise UserError(f"--child-driver: there is no program '{program}'")
    return replace(configuration, accepted=tuple(sorted({*configuration.accepted, *idle})))


class _Notes:
    """What the whole pipe accepts without effect, and what it refuses."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        self.accepted = [name for stage in stages for name in stage.accepted]
        self.refusals = [(stage.executable, text) for stage in stages for text in stage.refusals]

    def raise_refusals(self) -> None:
        if lines := [f"\n  {where}: {text}" for where, text in dict.fromkeys(self.refusals)]:
            raise NotSupportedError(f"o2flow cannot give all that this pipe asks for:{''.join(lines)}")


def _keys_for_devices(stage: Stage, vocabulary: Vocabulary, notes: _Notes) -> dict[str, str]:
    keys = {}
    for key, value in stage.key_values.items():
        try:
            if vocabulary.is_accepted(key, value):
                notes.accepted.append(re.sub(r"\[\d+\]$", "[]", key))  # an array is listed once
            else:
                keys[key] = value
        except NotSupportedError as error:
            notes.refusals.append((stage.executable, str(error)))
    return keys


def _unused_keys(
    workflow: Workflow, options: Mapping[str, Mapping[str, Any]], key_values: Mapping[str, str], notes: _Notes
) -> set[str]:
    """Lets each device check its settings."""
    unused = set(key_values)
    for device in workflow.devices:
        own_keys, ignored = keys_beginning(device.key_prefixes, key_values), ()
        try:
            if device.check_settings:
                ignored = resolve_name(device.check_settings)(options[device.name], own_keys)
        except NotSupportedError as error:
            notes.refusals += [(device.name, line) for line in str(error).splitlines()]
        unused -= own_keys.keys() - ignored
    return unused


def _device_names(workflow: Workflow) -> list[str]:
    has_conditions = any(device.conditions for device in workflow.devices)
    return [*(device.name for device in workflow.devices), *([CONDITIONS_DEVICE] if has_conditions else [])]


def _absent_devices(workflow: Workflow, names: Iterable[str]) -> list[str]:
    """Those that O2 has, and this pipe lacks."""
    return [name for name in names if name not in _device_names(workflow) and workflow.vocabulary.has_device(name)]


def _check_quoted_options(workflow: Workflow) -> None:
    names = _device_names(workflow)
    for stage in workflow.stages:
        for quoted in stage.quoted_options:
            if quoted.device not in names and not workflow.vocabulary.has_device(quoted.device):
                hint = option_hint(f"--{quoted.device}", [*stage.option_names, *(f"--{name}" for name in names)])
                raise UserError(
                    f"--{quoted.device} is neither an option of {stage.executable} "
                    f"nor a device of this workflow ({', '.join(names)}).{hint}"
                )


def _check_options_of_fallbacks(workflow: Workflow) -> None:
    names = _device_names(workflow)
    for stage in workflow.stages:
        taken = {option for device, values in stage.device_options.items() if device in names for option in values}
        for device, values in stage.device_options.items():
            for option in sorted(values.keys() - taken) if device not in names else ():
                raise UserError(
                    f"--{option} on {stage.executable} belongs to {device}, "
                    "which is left out since another command of the pipe makes its data"
                )


def _driver_options(stages: Sequence[Stage]) -> dict[str, Any]:
    specs = (*common.DRIVER_OPTIONS, *common.PROCESS_OPTIONS)
    given: list[tuple[Stage, dict[str, Any]]] = [
        (stage, checked_values(specs, stage.driver_options)) for stage in stages
    ]
    for _, values in given:
        values.pop(common.PIPELINE.name, None)  # merged device by device
    # As in O2, stages may ask for different amounts of shared memory, and the largest wins.
    size = common.SHM_SEGMENT_SIZE.name
    sizes = [values.pop(size) for _, values in given if size in values]
    largest = {size: max(sizes)} if sizes else {}
    return _defaults(specs) | _agreed("--", given) | largest


def _device_options(
    device: DeviceSpec, workflow: Workflow, driver: dict[str, Any], notes: _Notes
) -> dict[str, OptionValue]:
    specs = (*device.options, *common.PROCESS_OPTIONS)
    plain = [(stage, checked_values(specs, stage.device_options.get(device.name, {}))) for stage in workflow.stages]
    quoted = [
        (stage, _parse(device, options, workflow.vocabulary))
        for stage in workflow.stages
        for options in stage.quoted_options
        if options.device == device.name
    ]
    for stage, typed in quoted:
        notes.accepted += typed.accepted
        notes.refusals += [(stage.executable, f"in --{device.name}, {text}") for text in typed.refusals]
    prefix = f"{device.name}'s --"
    shared = (*common.PER_DEVICE_OPTIONS, *[common.ROOT_LAYOUT] * device.obeys_root_layout)
    inherited = {name: driver[name] for name in _defaults(shared)}
    return _defaults(device.options) | inherited | _agreed(prefix, plain) | _agreed(prefix, quoted)


def _parse(device: DeviceSpec, quoted: QuotedOptions, vocabulary: Vocabulary) -> Typed:
    specs = (*device.options, *common.PER_DEVICE_OPTIONS, *common.NOT_PER_DEVICE, *vocabulary.options_of([device.name]))
    try:
        return parse_quoted_options(specs, quoted.text)
    except UserError as error:
        raise UserError(f'in --{device.name} "{quoted.text}": {error}') from None


def _defaults(specs: Iterable[OptionSpec]) -> dict[str, OptionValue]:
    return {spec.name: spec.default for spec in specs if spec.is_obeyed}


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
