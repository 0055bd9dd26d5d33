"""o2flow-log-summary"""

import sys

import click

from o2flow.errors import FormatError
from o2flow.ops.jobs.log_summary import summarise
from o2flow.workflows.tool import Tool, tool

_FAILURE_FOUND, _UNREADABLE = 1, 2


@tool(Tool)
@click.argument("logs", nargs=-1, required=True, type=click.Path(allow_dash=True))
def main(logs: tuple[str, ...]) -> None:
    """Print the first real failure in each of LOGS, with its device and the lines around it.

    The logs may be O2's or o2flow's, and - is stdin. Repeated lines are folded. The exit code is 1 if a log shows a
    failure, and 2 if one cannot be read.

    Example:
        o2flow-sim --output-dir sample
        o2flow-its-cluster-reader-workflow --input-dir sample --run > reader.log
        o2flow-log-summary reader.log
    """
    exit_code = 0
    for name in logs:
        shown = click.format_filename(name)
        try:
            with click.open_file(name, "rb") as stream:
                summary = summarise(stream)
        except (OSError, FormatError) as error:
            click.echo(f"Error: cannot read {shown}: {getattr(error, 'strerror', error)}", err=True)
            exit_code = _UNREADABLE
            continue
        click.echo(summary.report(shown))
        if summary.headline:
            exit_code = max(exit_code, _FAILURE_FOUND)
    sys.exit(exit_code)
