"""Your own devices, as Python functions or classes. docs/how-to/python.md is the guide.

@device(inputs="tracks:ITS/TRACKS/0", outputs="stiff:USR/STIFF/0")
def stiff_tracks(tracks, min_pt=1.0):
    return tracks[abs(tracks["inner"]["q2pt"]) < 1 / min_pt]

main(stiff_tracks)
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from o2flow.devices.command import fixed_command
from o2flow.errors import UserError
from o2flow.framework.declaring.pipe import fail_downstream
from o2flow.framework.declaring.specs import CompletionPolicy
from o2flow.framework.declaring.user_specs import DECLARATION, Declaration, OutputFile, spec_of
from o2flow.framework.log import log
from o2flow.framework.runtime.loading import SCRIPT_MODULE
from o2flow.messages.headers import Timing

__all__ = ["Timing", "device", "log", "main", "output_file"]

_Code = TypeVar("_Code", bound=Callable[..., Any])


def device(
    inputs: str = "",
    outputs: str = "",
    *,
    name: str | None = None,
    completion_policy: CompletionPolicy = "consumeWhenAll",
) -> Callable[[_Code], _Code]:
    """Declares a function or a class as a device, and leaves it callable as it was.

    `inputs` and `outputs` are O2's queries, `binding:ORIGIN/DESCRIPTION/subspec;…`. Parameters named after a binding
    get that input, `timing` gets the timeframe's Timing, and those with a default become options of the command.
    """
    if callable(inputs):
        raise TypeError('write @device(inputs="…", outputs="…"), with its arguments')

    def declare(code: _Code) -> _Code:
        setattr(code, DECLARATION, Declaration(code, inputs, outputs, name, completion_policy))
        return code

    return declare


def output_file(default_name: str) -> Path:
    """As a parameter's default, an option that names a file which appears only if the whole workflow succeeds.

    The parameter gets a temporary path to write to. NAME.provenance.json marks it as one that a rerun may replace.
    """
    return OutputFile(default_name)


def main(*devices: Callable[..., Any]) -> None:
    """Makes the script a workflow command that adds these devices to its pipe."""
    if SCRIPT_MODULE in sys.modules:  # the script is being loaded for one of its devices
        return
    try:
        specs = [spec_of(code) for code in devices]
    except UserError as error:
        print(f"[FATAL] error while setting up workflow in {Path(sys.argv[0]).name}: {error}", file=sys.stderr)
        fail_downstream()
        sys.exit(1)
    fixed_command("\n\n".join(code.__doc__ for code in devices if code.__doc__), *specs)()
