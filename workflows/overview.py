"""o2flow: reconstructs, lists the commands, checks the installation, fetches conditions, and tells provenance."""

import json
import sys
import textwrap
from pathlib import Path
from typing import Any

import click

from o2flow.framework.declaring.command import WorkflowCommand
from o2flow.version import __version__
from o2flow.workflows.reco import reco
from o2flow.workflows.snapshot import snapshot
from o2flow.workflows.tool import ToolGroup, tool

_SUMMARY_CHARACTERS = 200


class _Overview(ToolGroup):
    def __init__(self, **settings: Any) -> None:
        super().__init__(invoke_without_command=True, **settings)


@tool(_Overview)
@click.pass_context
def main(context: click.Context) -> None:
    """Reconstruct with `o2flow reco`. Without a command, list o2flow's executables.

    Example:
      o2flow-sim --output-dir sample
      o2flow reco sample -o tracks
    """
    if context.invoked_subcommand:
        return
    from importlib.metadata import distribution  # of no use to the commands

    scripts = [script for script in distribution("o2flow").entry_points if script.name != "o2flow"]
    commands = {script.name: script.load() for script in scripts}
    commands |= {f"o2flow {name}": command for name, command in main.commands.items()}
    formatter = context.make_formatter()
    for title, is_workflow in (("Workflows, which pipe into each other", True), ("Tools", False)):
        with formatter.section(title):
            rows = [
                (name, command.get_short_help_str(_SUMMARY_CHARACTERS))
                for name, command in sorted(commands.items())
                if isinstance(command, WorkflowCommand) == is_workflow
            ]
            formatter.write_dl(rows, col_max=40)
    click.echo(f"Example:\n{textwrap.indent(main.example, '  ')}\n")
    click.echo(f"o2flow {__version__}. Each command has --help.\n\n{formatter.getvalue()}", nl=False)


main.add_command(reco)
main.add_command(snapshot)


@main.command()
def doctor() -> None:
    """Say which back ends work, and why the others do not.

    Each decodes TPC clusters and tracks ITS clusters, which on a GPU first compiles the kernels. The exit code is 0 if
    one works.

    Example:
      o2flow doctor
    """
    from o2flow.ops.doctor import examine

    sys.exit(int(not examine()))


@main.command()
@click.argument("file", type=click.Path(path_type=Path))
def provenance(file: Path) -> None:
    """Print the version, the commands and the settings that have made FILE, as JSON.

    Example:
      o2flow-sim --output-dir sample
      o2flow provenance sample/o2clus_its.root
    """
    from o2flow.io.stored_provenance import read_provenance

    click.echo(json.dumps(read_provenance(file), indent=1))
