"""What the executables that are no workflow have in common."""

import errno
import signal
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click

from o2flow.errors import UserError, without_passwords
from o2flow.framework.declaring.help import ExplainedCommand
from o2flow.framework.processes.standard_output import give_up_stdout
from o2flow.io.cut_files import show_cut_warnings
from o2flow.version import __version__

_Tool = TypeVar("_Tool", bound=click.Command)


class Tool(ExplainedCommand):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            if (safe := without_passwords(text := error.format_message())) != text:
                raise click.UsageError(safe, ctx) from None
            raise

    def invoke(self, ctx: click.Context) -> Any:
        show_cut_warnings(lambda text: click.echo(f"Warning: {text}", err=True))
        try:
            return super().invoke(ctx)
        except UserError as error:
            raise click.ClickException(str(error)) from error
        except OSError as error:
            if error.errno != errno.ENOSPC or error.filename:
                raise
            give_up_stdout()  # files are written with their own messages
            raise click.ClickException(f"cannot write the output: {error.strerror}") from error


class ToolGroup(Tool, click.Group):
    command_class = ExplainedCommand


def tool(kind: type[_Tool], **context_settings: Any) -> Callable[[Callable[..., None]], _Tool]:
    """In place of click.command. It adds -h and --version, and shows a UserError without its traceback."""
    settings = {"help_option_names": ["-h", "--help"], "max_content_width": 120, **context_settings}
    return lambda function: click.version_option(__version__)(
        click.command(cls=kind, context_settings=settings)(function)
    )


def clean_up_at_sigterm() -> None:
    """Exiting by an exception removes unfinished files."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
