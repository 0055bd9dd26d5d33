"""Makes an executable that can be piped with those of the built-in devices."""

from collections.abc import Callable, Sequence

from o2flow.devices.o2_vocabulary import O2Vocabulary
from o2flow.framework.declaring.command import Definition, WorkflowCommand
from o2flow.framework.declaring.specs import DeviceSpec, OptionSpec
from o2flow.framework.declaring.workflow import Workflow


def workflow_command(
    devices: Sequence[DeviceSpec], options: Sequence[OptionSpec] = ()
) -> Callable[[Definition], WorkflowCommand]:
    """`devices` are all that the command may add; their options become its own, beside `options`.

    The decorated function gets the values of `options`, and returns the devices to add this time. It may note
    in them what it accepts or refuses, or raise NotSupportedError. configs/o2_options.toml has O2's other options.
    Its docstring is the command's help, with a paragraph `Example:`.
    """
    return lambda function: WorkflowCommand(
        function, devices, options, _read_workflow, O2Vocabulary(), function.__doc__
    )


def fixed_command(help_text: str, *devices: DeviceSpec) -> WorkflowCommand:
    """One that always adds the same devices."""
    return WorkflowCommand(lambda _: devices, devices, (), _read_workflow, O2Vocabulary(), help_text)


def _read_workflow(text: str) -> Workflow:
    from o2flow.devices.saved_workflows import from_json  # the first command of a pipe reads none

    return from_json(text)
