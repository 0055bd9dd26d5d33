"""The workflow that every task runs: in a folder of its own, and with its files in the reader's place."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from o2flow.devices.barrel.vertexing_specs import FOUND_TRUTH
from o2flow.devices.common.options import BACKENDS, GPU_DEVICE, INPUT_DIR, OUTPUT_DIR
from o2flow.devices.dpl.file_group_specs import FILE_GROUP, FILES, INPUT_OPTIONS
from o2flow.devices.planning.truth import with_truth_or_without_its_inputs
from o2flow.errors import UserError
from o2flow.framework.conditions.settings import USAGE_FILE
from o2flow.framework.conditions.usage import Usage, first_change
from o2flow.framework.declaring import common_options as common
from o2flow.framework.declaring.merging import check_whole_pipe, configure
from o2flow.framework.declaring.specs import DeviceSpec, OptionSpec, OptionValue, conditions_of
from o2flow.framework.declaring.workflow import Workflow
from o2flow.framework.log import log
from o2flow.framework.planning.plan import Plan
from o2flow.framework.planning.recorded_settings import provenance_of
from o2flow.framework.planning.topology import build_topology
from o2flow.io.names import for_log
from o2flow.ops.farm.records import LOG_FILE, RECORD_FILE, REPORT_FILE
from o2flow.tpc.keys import DEVICE_KEY

_OUTPUT_OPTIONS = ("outfile", "trigger-outfile", "page", "verdict", "aod-writer-resfile")
_DIRECTORY_OPTIONS = (OUTPUT_DIR.name, "aod-writer-resdir")
_PATH_OPTIONS = ("truth", "overlay", "junit")
_FURTHER_CTF_DIRECTORIES = ("output-dir-alt", "meta-output-dir")
_DICTIONARY_OPTION, _DICTIONARY_WORDS = "ctf-dict", ("", "ccdb", "none")  # any other value is a file
_WAITS = "a task must end by itself"
_REFUSED = {
    common.RESUME: "the same command skips the finished tasks",
    common.REPORT: f"each task writes its {REPORT_FILE}",
    common.COMPLETION_POLICY: _WAITS,
    common.ERROR_POLICY: _WAITS,
}
_REFUSED_OF_READER = {
    INPUT_DIR.name: "name the files as arguments of o2flow-farm",
    "max-cached-files": "a task copies one file at a time",
}


class Template:
    def __init__(self, workflow: Workflow) -> None:
        if not workflow.devices:
            raise UserError("there is no workflow: pipe one in, as in `READER | … | o2flow-farm FILES`")
        configuration = configure(workflow)
        check_whole_pipe(workflow, configuration)
        topology = build_topology(workflow.devices)
        self.reader = _only_reader(topology.devices)
        self.input_option = INPUT_OPTIONS[self.reader.built_in[0]]
        self.reader_options = configuration.device_options[self.reader.name]
        for option, reason in _REFUSED.items():
            if configuration[option] != option.default:
                raise UserError(f"--{option.name} does not go with o2flow-farm: {reason}")
        for option in self.reader.options:
            if option.name in _REFUSED_OF_READER and self.reader_options[option.name] != option.default:
                raise UserError(f"--{option.name} does not go with o2flow-farm: {_REFUSED_OF_READER[option.name]}")
        if self.reader_options["loop"] == self.reader_options["max-tf"] == -1:
            raise UserError(f"--loop -1 does not go with o2flow-farm: {_WAITS}")

        options = {name: dict(values) for name, values in configuration.device_options.items()}
        for device in topology.devices:
            options[device.name] |= {
                each.name: _in_a_task(device, each, options[device.name][each.name])
                for each in device.options
                if each.refusal is None
            }
        del options[self.reader.name][self.input_option.name]
        cache = configuration.conditions.cache
        self._plan = Plan(
            topology,
            replace(
                configuration,
                driver_options=configuration.driver_options | {common.REPORT.name: REPORT_FILE},
                device_options=options,
                conditions=replace(
                    configuration.conditions, cache=cache and str(Path(cache).absolute()), usage_file=USAGE_FILE
                ),
                commands=(*configuration.commands, "o2flow-farm"),
            ),
        )
        self.provenance, self.uses_truth = provenance_of(self._plan), False

    @property
    def named_input(self) -> str | None:
        """What the reader's own option names."""
        default = next(option.default for option in self.reader.options if option.name == self.input_option.name)
        value = self.reader_options[self.input_option.name]
        return None if value == default else str(value)

    @property
    def gpu_platform(self) -> str | None:
        configuration = self._plan.configuration
        asked = [options.get(GPU_DEVICE.name) for options in configuration.device_options.values()]
        backends = [BACKENDS.get(str(each).lower()) for each in (*asked, configuration.key_values.get(DEVICE_KEY))]
        return next((name for name in backends if name not in (None, "cpu")), None)

    def changed_conditions(self, usages: Iterable[Usage]) -> str | None:
        return first_change(usages, self._plan.configuration.conditions, conditions_of(self._plan.topology.devices))

    def look_for_truth(self, files: Sequence[str]) -> None:
        """For AO2D's MC tables. All files must have theirs beside them, and each is then a task of its own."""
        plans = (self._plan.with_options(self.reader.name, {self.input_option.name: file}) for file in files)
        options = (with_truth_or_without_its_inputs(plan).configuration.device_options for plan in plans)
        have_truth = [any(FOUND_TRUTH in own for own in each.values()) for each in options]
        self.uses_truth = any(have_truth) and all(have_truth)
        if any(have_truth) and not self.uses_truth:
            log.warning(
                "There are no MC tables, since %s has no truth beside it.", for_log(files[have_truth.index(False)])
            )

    def plan_for(self, files: Sequence[str]) -> Plan:
        topology, configuration, name = self._plan.topology, self._plan.configuration, self.reader.name
        devices = [replace(each, implementation=FILE_GROUP) if each.name == name else each for each in topology.devices]
        own = configuration.device_options[name] | {FILES: json.dumps(list(files))}
        own |= {self.input_option.name: files[0]} if self.uses_truth else {}
        return Plan(
            replace(topology, devices=tuple(devices)),
            replace(configuration, device_options=configuration.device_options | {name: own}),
        )


def _only_reader(devices: Sequence[DeviceSpec]) -> DeviceSpec:
    sources = [device for device in devices if not device.inputs]
    if len(sources) != 1 or not sources[0].built_in or sources[0].built_in[0] not in INPUT_OPTIONS:
        raise UserError(
            "the workflow must have one source, a reader of CTF, digit, cluster or timeframe files, "
            f"but it has {' and '.join(source.name for source in sources)}"
        )
    return sources[0]


def _in_a_task(device: DeviceSpec, option: OptionSpec, value: OptionValue) -> OptionValue:
    """Inputs stay where the user has meant them, and outputs in the task's folder, or tasks would share them."""
    if not isinstance(value, str):
        return value
    if option.name in _DIRECTORY_OPTIONS and value not in (option.default, ".", "./"):
        raise UserError(f"{device.name} has --{option.name} {value}: give --output-dir to o2flow-farm instead")
    if option.name in _FURTHER_CTF_DIRECTORIES and value != option.default:
        raise UserError(
            f"--{option.name} does not go with o2flow-farm: a task may run twice, and its CTFs move with its folder"
        )
    if option.name in _OUTPUT_OPTIONS or option.kind == "output-file":
        if os.sep in value or value in (LOG_FILE, REPORT_FILE, RECORD_FILE):
            raise UserError(
                f"{device.name} has --{option.name} {value}, but each task writes into a folder of its own: "
                f"give a name without a directory, and none of {LOG_FILE}, {REPORT_FILE} and {RECORD_FILE}"
            )
    elif option.name == _DICTIONARY_OPTION:
        return value if value in _DICTIONARY_WORDS else str(Path(value).absolute())
    elif (option.name in _PATH_OPTIONS or option.kind == "path") and os.path.lexists(value):
        return str(Path(value).absolute())
    return value
