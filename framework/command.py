"""Turns a function that lists devices into an executable that can be piped."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import click

from o2flow.errors import UserError
from o2flow.framework import pipe
from o2flow.framework.common_options import BATCH, CONDITION_BACKEND, DRIVER_OPTIONS, LACKING_OPTIONS, RUN
from o2flow.framework.configuration import check_all_is_used, configure
from o2flow.framework.driver import run_workflow
from o2flow.framework.key_values import parse_key_values
from o2flow.framework.options import SpecOption, given_values, listed_names, unknown_option
from o2flow.framework.snapshot import normal_url
from o2flow.framework.specs import DeviceSpec, OptionSpec
from o2flow.framework.topology import MissingProducerError, Topology, build_topology
from o2flow.framework.workflow import QuotedOptions, Stage, Workflow, to_json

Definition = Callable[[Mapping[str, Any]], Sequence[DeviceSpec]]

_EPILOG = """Pipe commands together to merge their devices; the last one runs them all.

\b
--<device> "OPTIONS" gives options, or a --severity, to one device of the pipe.
The devices of this command: {}."""
_QUOTED_OPTIONS = "o2flow.quoted_options"


def workflow_command(
    devices: Sequence[DeviceSpec], options: Sequence[OptionSpec] = ()
) -> Callable[[Definition], click.Command]:
    """`devices` are all that the command may add; their options become its own, beside `options`.

    The decorated function gets the values of `options`, and returns the devices to add this time.
    """
    return lambda definition: click.version_option(package_name="o2flow")(_Command(definition, devices, options))


class _Command(click.Command):
    def __init__(self, definition: Definition, devices: Sequence[DeviceSpec], options: Sequence[OptionSpec]) -> None:
        self._definition, self._devices, self._own_options = definition, devices, options
        device_options = [option for device in devices for option in device.options]
        specs = {spec.name: spec for spec in (*options, *device_options, *DRIVER_OPTIONS, RUN, BATCH, *LACKING_OPTIONS)}
        key_values = click.Option(
            ["--configKeyValues", "key_values"], multiple=True, help='Parameters, as "Group.key=value;Group.key=value".'
        )
        super().__init__(
            None,
            params=[*map(SpecOption, specs.values()), key_values],
            help=definition.__doc__,
            epilog=_EPILOG.format(", ".join(device.name for device in devices)),
            context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
        )

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _setup_step(ctx, "error parsing options of"):
            own_arguments, ctx.meta[_QUOTED_OPTIONS] = self._split_off_quoted_options(ctx, args)
            try:
                return super().parse_args(ctx, own_arguments)
            except click.NoSuchOption as error:
                raise unknown_option(error.option_name, self._suggestions(ctx)) from None
            except click.UsageError as error:
                raise UserError(error.format_message()) from None

    def invoke(self, ctx: click.Context) -> None:
        with _setup_step(ctx, "error parsing options of"):
            given = given_values(ctx)
            devices = self._definition({spec.name: given.get(spec.name, spec.default) for spec in self._own_options})
            stage = self._stage(ctx, given, devices)
        is_driver = RUN.name in given or not pipe.stdout_is_pipe()
        with _setup_step(ctx, "unable to merge configurations in"):
            workflow = pipe.read_upstream().extended(stage, devices)
        with _setup_step(ctx, "error parsing options of"):
            configuration = configure(workflow)
            if is_driver:
                check_all_is_used(workflow, configuration)
        with _setup_step(ctx, "invalid workflow in"):
            topology = _topology(workflow)
        if is_driver:
            _exit(ctx, run_workflow(topology, configuration))
        click.echo(to_json(workflow))

    def _stage(self, ctx: click.Context, given: dict[str, Any], devices: Sequence[DeviceSpec]) -> Stage:
        self._check_options_have_a_device(given, devices)
        driver_options = _values_of(DRIVER_OPTIONS, given)
        if CONDITION_BACKEND.name in given:
            driver_options[CONDITION_BACKEND.name] = normal_url(given[CONDITION_BACKEND.name])
        return Stage(
            executable=ctx.command_path,
            driver_options=driver_options,
            device_options={device.name: _values_of(device.options, given) for device in devices},
            quoted_options=ctx.meta[_QUOTED_OPTIONS],
            key_values=parse_key_values(";".join(ctx.params["key_values"])),
            option_names=tuple(self._suggestions(ctx)),
        )

    def _check_options_have_a_device(self, given: dict[str, Any], devices: Sequence[DeviceSpec]) -> None:
        in_use = {option.name for device in devices for option in device.options}
        for device in self._devices:
            for name in _values_of(device.options, given).keys() - in_use:
                if device.name in [used.name for used in devices]:
                    raise UserError(f"--{name} belongs to a job of {device.name} that this command line leaves out")
                raise UserError(f"--{name} belongs to {device.name}, which this command line leaves out")

    def _suggestions(self, ctx: click.Context) -> list[str]:
        return [*listed_names(self.get_params(ctx)), *(f"--{device.name}" for device in self._devices)]

    def _split_off_quoted_options(
        self, ctx: click.Context, arguments: list[str]
    ) -> tuple[list[str], tuple[QuotedOptions, ...]]:
        """Take out each --<device> "…". Devices of other stages are unknown here, so they go by their looks."""
        options = {name: option for option in self.get_params(ctx) for name in option.opts}
        own_devices = {f"--{device.name}" for device in self._devices}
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


def _values_of(specs: Sequence[OptionSpec], given: dict[str, Any]) -> dict[str, Any]:
    return {spec.name: given[spec.name] for spec in specs if spec.name in given}


def _topology(workflow: Workflow) -> Topology:
    try:
        return build_topology(workflow.devices)
    except MissingProducerError as error:
        if len(workflow.stages) == 1 and pipe.stdin_is_pipe():
            raise UserError(f"{error}\nNo workflow came through stdin: has an earlier command failed?") from None
        raise


@contextmanager
def _setup_step(ctx: click.Context, failure: str) -> Iterator[None]:
    """Failures go to stdout, where the next command of the pipe sees them and fails too."""
    try:
        yield
    except pipe.UpstreamError:
        _exit(ctx, 1)
    except UserError as error:
        print(f"[ERROR] {failure} {ctx.command_path}: {error}")
        _exit(ctx, 1)
    except click.exceptions.Exit:
        raise
    except Exception as error:
        print(f"[FATAL] error while setting up workflow in {ctx.command_path}: {error!r}", flush=True)
        raise


def _exit(ctx: click.Context, code: int) -> None:
    try:
        sys.stdout.flush()
    except BrokenPipeError:  # the next command has failed first, and has said why
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    ctx.exit(code)
