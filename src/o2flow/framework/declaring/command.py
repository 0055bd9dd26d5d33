"""Turns a function that lists devices into an executable that can be piped."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import click

from o2flow.errors import NotSupportedError, UserError, without_passwords
from o2flow.framework.declaring import common_options as common
from o2flow.framework.declaring import pipe
from o2flow.framework.declaring.graphs import to_graphviz, to_mermaid
from o2flow.framework.declaring.help import FULL, ExplainedCommand
from o2flow.framework.declaring.merging import check_whole_pipe, configure, extended
from o2flow.framework.declaring.options import (
    SpecOption,
    first_of_each_name,
    given_values,
    listed_names,
    unknown_option,
)
from o2flow.framework.declaring.specs import DeviceSpec, OptionSpec
from o2flow.framework.declaring.stage import (
    check_options_have_a_device,
    make_stage,
    refuse_timing_from_root_file,
    split_off_quoted_options,
)
from o2flow.framework.declaring.typed import Typed
from o2flow.framework.declaring.vocabulary import Vocabulary
from o2flow.framework.declaring.workflow import Stage, Workflow, WorkflowReader, to_json
from o2flow.framework.planning.plan import Plan
from o2flow.framework.planning.topology import build_topology
from o2flow.framework.processes.standard_output import give_up_stdout
from o2flow.io import kinds
from o2flow.io.access import writing
from o2flow.io.outputs import Outputs
from o2flow.version import __version__

Definition = Callable[[Typed], Sequence[DeviceSpec]]

_EPILOG = """Pipe commands together to merge their devices; the last one runs them all.
--<device> "OPTIONS" gives options, or a --severity, to one device of the pipe. The devices of this command: {}."""
_QUOTED_OPTIONS, _REPORT, _IS_LAST = "o2flow.quoted_options", "o2flow.report", "o2flow.is_last"
_STDOUT = "-"
_NOTHING_HAS_RUN = (
    "[WARN] {} has run nothing: its stdout is a pipe, so it has printed its workflow, and no o2flow command reads "
    "that. Give --run to run it, or --dump-workflow if the JSON is what you want."
)


class WorkflowCommand(ExplainedCommand):
    folded_title = "the options that all workflows share"

    def __init__(
        self,
        definition: Definition,
        devices: Sequence[DeviceSpec],
        options: Sequence[OptionSpec],
        read: WorkflowReader,
        vocabulary: Vocabulary,
        help_text: str | None,
    ) -> None:
        self._definition, self.devices, self._own_options = definition, devices, options
        self._read, self._vocabulary = read, vocabulary
        device_options = [option for device in devices for option in device.options]
        specs = {spec.name: spec for spec in (*options, *device_options, *common.SHARED_OPTIONS)}
        others = vocabulary.options_of(device.name for device in devices)
        super().__init__(
            None,
            params=[*map(SpecOption, first_of_each_name([*specs.values(), *others]))],
            help=help_text,
            epilog=_EPILOG.format(", ".join(device.name for device in devices) or "none"),
            context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
        )
        click.version_option(__version__)(self)

    def is_folded(self, option: click.Parameter) -> bool:
        return getattr(option, "spec", None) in common.SHARED_OPTIONS

    def sections_on(self, topic: str, options: Sequence[click.Parameter]) -> dict[str, list[click.Parameter]]:
        """O2 has further topics: executor for the shared options, workflow for no device's, and a device's name."""
        sections = super().sections_on(FULL, options)
        own, shared = sections
        of_devices = {device.name: device.options for device in self.devices}
        if topic in of_devices:
            return {f"Options of {topic}": [*map(SpecOption, of_devices[topic])]}
        if topic == "workflow":
            return sections | {own: [*map(SpecOption, self._own_options)]}
        return {shared: sections[shared]} if topic == "executor" else super().sections_on(topic, options)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        pipe.prepare_standard_streams()
        ctx.meta[_IS_LAST] = f"--{common.RUN.name}" in args
        with _setup_step(ctx, "error parsing options of"):
            arguments, ctx.meta[_QUOTED_OPTIONS] = split_off_quoted_options(args, self.get_params(ctx), self.devices)
            try:
                return super().parse_args(ctx, arguments)
            except click.NoSuchOption as error:
                if owners := self._vocabulary.commands_with(error.option_name):
                    raise UserError(f"{error.option_name} is an option of {' and '.join(owners)}") from None
                raise unknown_option(error.option_name, self._suggestions(ctx)) from None
            except click.UsageError as error:
                raise UserError(error.format_message()) from None

    def invoke(self, ctx: click.Context) -> None:
        with _setup_step(ctx, "error parsing options of"):
            given = given_values(ctx)
            ctx.meta[_REPORT] = given.get(common.REPORT.name)
            shown = _what_to_show(given)
            passes_on = not shown and common.RUN.name not in given and pipe.stdout_is_pipe()
            if passes_on:
                pipe.greet_downstream()
            stage, devices = self.stage_of(ctx, given)
        with _setup_step(ctx, "unable to merge configurations in"):
            upstream = pipe.read_upstream(ctx.command_path, _can_run_alone(devices))
            is_first = upstream in (None, "{}")  # O2's scripts may begin a pipe with that
            earlier = Workflow(vocabulary=self._vocabulary) if is_first else self._read(str(upstream))
            workflow = extended(earlier, stage, devices)
        with _setup_step(ctx, "error parsing options of"):
            try:
                configuration = configure(workflow)
            except NotSupportedError as refusals:
                _refuse(ctx, workflow, refusals, passes_on)
            if not workflow.devices:
                _fail(ctx, "Empty workflow provided while running in batch mode.")
            ctx.meta[_REPORT] = configuration[common.REPORT]
            if not passes_on and shown != common.DUMP:  # a dump may be continued
                configuration = check_whole_pipe(workflow, configuration)
        with _setup_step(ctx, "invalid workflow in"):
            try:
                plan = Plan(build_topology(workflow.devices), configuration)
            except UserError as error:
                raise UserError(f"{error}{self._vocabulary.wiring_hint(workflow.devices)}") from None
        if not shown and not passes_on:
            from o2flow.framework.driver.run import run_workflow  # of no use to the other stages

            _exit(ctx, run_workflow(plan))
        with _setup_step(ctx, "error parsing options of"):
            try:
                _show(shown, given, workflow, plan)
            finally:
                if passes_on and pipe.is_read_by_another_program():
                    click.echo(_NOTHING_HAS_RUN.format(ctx.command_path), err=True)
        _exit(ctx, 0)

    def stage_of(self, ctx: click.Context, given: Typed) -> tuple[Stage, Sequence[DeviceSpec]]:
        defaults = {spec.name: spec.default for spec in self._own_options if spec.name not in given}
        refuse_timing_from_root_file(given)
        given |= defaults
        try:
            devices = self._definition(given)
        except NotSupportedError as error:
            devices = ()
            given.refusals.append(str(error))
        for name in defaults:
            del given[name]
        if not given.refusals:  # else devices may be missing because they are refused
            check_options_have_a_device(given, devices, self.devices, self._vocabulary)
        stage = make_stage(ctx.command_path, given, devices, ctx.meta[_QUOTED_OPTIONS], self._suggestions(ctx))
        for name, its_device in given.only_for.items():
            for device in stage.device_options.keys() - {its_device}:
                stage.device_options[device].pop(name, None)
        return replace(stage, accepted=tuple(given.accepted), refusals=tuple(given.refusals)), devices

    def _suggestions(self, ctx: click.Context) -> list[str]:
        return [*listed_names(self.get_params(ctx)), *(f"--{device.name}" for device in self.devices)]


def _what_to_show(given: Mapping[str, Any]) -> OptionSpec | None:
    """The option that asks for something other than a run."""
    asked = [option for option in (common.DUMP, common.GRAPHVIZ, common.MERMAID, common.RUN) if option.name in given]
    if common.DUMP not in asked and given.get(common.DUMP_FILE.name, _STDOUT) != _STDOUT:
        asked.insert(0, common.DUMP)
    if len(asked) > 1:
        raise UserError(f"--{asked[0].name} conflicts with --{asked[1].name}")
    return next((option for option in asked if option != common.RUN), None)


def _show(shown: OptionSpec | None, given: Mapping[str, Any], workflow: Workflow, plan: Plan) -> None:
    target = given.get((common.MERMAID if shown == common.MERMAID else common.DUMP_FILE).name, _STDOUT)
    if shown in (common.GRAPHVIZ, common.MERMAID):
        text = to_graphviz(plan) if shown == common.GRAPHVIZ else to_mermaid(plan)
    else:
        whole = to_json(workflow)
        text = whole if target == _STDOUT and pipe.stdout_is_pipe() else without_passwords(whole)
        if text != whole:
            click.echo("[WARN] The saved workflow has no passwords. Keep those of its servers in ~/.netrc.", err=True)
    if target == _STDOUT:
        print(end=text, flush=True)
        return
    with Outputs([Path("/dev/stdin")]) as outputs, writing(target):
        kind = kinds.MERMAID if shown == common.MERMAID else kinds.WORKFLOW
        outputs.stage(Path(target), kind).write_text(text, encoding="utf-8")
        outputs.publish()


def _refuse(ctx: click.Context, workflow: Workflow, refusals: NotSupportedError, passes_on: bool) -> NoReturn:
    """The last command tells them, so that the user gets those of the whole pipe at once."""
    if passes_on:
        print(end=to_json(workflow), flush=True)
        if not pipe.is_read_by_another_program():
            _exit(ctx, 1)
    for stage in workflow.stages:
        ctx.meta[_REPORT] = stage.driver_options.get(common.REPORT.name, ctx.meta[_REPORT])
    _fail(ctx, str(refusals))


def _can_run_alone(devices: Sequence[DeviceSpec]) -> bool:
    try:
        return bool(build_topology(devices).devices)
    except UserError:
        return False


@contextmanager
def _setup_step(ctx: click.Context, failure: str) -> Iterator[None]:
    """Failures go to stderr, and the next command of the pipe fails too."""
    try:
        yield
    except pipe.UpstreamError:
        _note_in_report(ctx, "An earlier command of the pipe has failed, and has said why on stderr")
        _give_up(ctx)
    except BrokenPipeError:  # the next command has failed first, and has said why
        _exit(ctx, 1)
    except UserError as error:
        _fail(ctx, f"{failure} {ctx.command_path}: {error}")
    except click.exceptions.Exit:
        raise
    except Exception as error:
        _say(f"[FATAL] error while setting up workflow in {ctx.command_path}: {error!r}")
        pipe.fail_downstream()
        raise


def _fail(ctx: click.Context, message: str) -> NoReturn:
    _say(f"[ERROR] {message}")
    _note_in_report(ctx, message)
    _give_up(ctx)


def _say(line: str) -> None:
    with suppress(OSError):
        click.echo(without_passwords(line), err=True)


def _give_up(ctx: click.Context) -> NoReturn:
    if not ctx.meta[_IS_LAST]:
        pipe.fail_downstream()
    _exit(ctx, 1)


def _note_in_report(ctx: click.Context, cause: str) -> None:
    """An older report must not pass for that of this run."""
    if path := ctx.meta.get(_REPORT):
        from o2flow.framework.driver.report import write_setup_report

        with suppress(UserError):
            write_setup_report(path, cause)


def _exit(ctx: click.Context, code: int) -> NoReturn:
    try:
        sys.stdout.flush()
    except OSError:
        give_up_stdout()
    ctx.exit(code)
