"""o2flow-taskwrapper"""

import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from o2flow.ops.jobs.task import Task, run_task
from o2flow.workflows.tool import Tool, tool

_Command = TypeVar("_Command", bound=Callable[..., Any])


class _Seconds(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    name = "seconds"

    def __init__(self, least: float = 0) -> None:
        self._range = click.FloatRange(min=least)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        seconds: float = self._range.convert(value, param, ctx)
        if not math.isfinite(seconds):
            self.fail(f"{value} is no number of seconds.", param, ctx)
        return seconds


class _Paths(click.Path):
    envvar_list_splitter = None  # type: ignore[assignment] # O2 separates them with spaces


def _option(name: str, variable: str, help_text: str, **settings: Any) -> Callable[[_Command], _Command]:
    return click.option(name, envvar=f"JOBUTILS_{variable}", show_envvar=True, help=help_text, **settings)


@tool(Tool, allow_interspersed_args=False)
@click.argument("log", type=click.Path(dir_okay=False, path_type=Path))
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
@_option("--skip-done", "SKIPDONE", "Skip the task if LOG_done is there, and nothing has changed.", is_flag=True)
@_option("--timeout", "JOB_TIMEOUT", "Kill the task after so long; 0 for never.", type=_Seconds(), default=0)
@_option("--kill-inactive", "JOB_KILLINACTIVE", "The same, after so long below 5% CPU.", type=_Seconds(), default=0)
@_option("--sleep", "WRAPPER_SLEEP", "The longest pause between two scans.", type=_Seconds(0.01), default=1)
@_option("--supervised", "JOB_SUPERVISEDFILES", "Scan this too.", type=_Paths(path_type=Path), multiple=True)
@_option("--print-on-error", "PRINT_ON_ERROR", "Print the log of a failed task.", is_flag=True)
@_option("--no-exit-on-error", "NOEXIT_ON_ERROR", "Exit 0 whatever the command's own exit code.", is_flag=True)
@click.option(
    "--input", "inputs", type=click.Path(path_type=Path), multiple=True, help="Do not skip if this has changed."
)
@click.option(
    "--output", "outputs", type=click.Path(path_type=Path), multiple=True, help="Do not skip if this is missing."
)
def main(**settings: Any) -> None:
    """Run COMMAND with its output in LOG, and kill all its processes at a sign of a crash or after a time-out.

    A COMMAND of one word is a line for bash, and may be a pipe. Several words are a program and its arguments.
    LOG_time gets the time and the peak memory, and LOG_done marks a success.

    Example:
        o2flow-taskwrapper --timeout 600 --skip-done sim.log "o2flow-sim --output-dir sample"
    """
    task = Task(**settings)
    if not task.text.strip():
        raise click.UsageError("COMMAND is empty.")
    sys.exit(run_task(task))
