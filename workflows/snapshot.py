"""o2flow snapshot"""

from pathlib import Path
from typing import Any

import click

from o2flow.devices.ctf.specs import FILE_REGEX
from o2flow.framework.conditions.objects import LOOK_AHEAD_MS
from o2flow.framework.conditions.settings import BACKEND_VARIABLE, make_condition_settings
from o2flow.framework.declaring import common_options as common
from o2flow.framework.declaring.help import ExplainedCommand
from o2flow.workflows.tool import clean_up_at_sigterm


@click.command(cls=ExplainedCommand)
@click.argument("ctfs", nargs=-1)
@click.option("--run", "runs", type=click.IntRange(1, 2**32 - 1), multiple=True, help="A whole run. May be repeated.")
@click.option(
    "--condition-backend",
    required=True,
    envvar=BACKEND_VARIABLE,
    show_envvar=True,
    help="CCDB servers, as https://HOST,http://HOST.",
)
@click.option(
    "-o",
    "--output-dir",
    type=click.Path(file_okay=False, path_type=Path),
    default="ccdb",
    show_default=True,
    help="The folder: a new one, or that of an earlier snapshot.",
)
@click.option("--also", metavar="PATH", multiple=True, help="An object that a device of yours needs. May be repeated.")
@click.option("--without-tpc", is_flag=True, help="Leave out the TPC's objects, whose maps may take gigabytes.")
@click.option("--condition-remap", default="", help=common.CONDITION_REMAP.help)
@click.option("--condition-not-after", type=click.IntRange(0), help=common.CONDITION_NOT_AFTER.help)
@click.option("--condition-not-before", type=click.IntRange(0), help=common.CONDITION_NOT_BEFORE.help)
@click.option(
    "--condition-timeout",
    type=click.FloatRange(1, 1e6),
    default=common.CONDITION_TIMEOUT.default,
    show_default=True,
    help=common.CONDITION_TIMEOUT.help,
)
@click.option(
    "--step",
    type=click.IntRange(1),
    default=LOOK_AHEAD_MS // 1000,
    show_default=True,
    help="Seconds of data between two questions, where the server does not say how long its answer holds.",
)
@click.option(f"--{FILE_REGEX.name}", "file_regex", default=FILE_REGEX.default, show_default=True, help=FILE_REGEX.help)
def snapshot(
    ctfs: tuple[str, ...],
    runs: tuple[int, ...],
    output_dir: Path,
    also: tuple[str, ...],
    step: int,
    without_tpc: bool,
    file_regex: str,
    **options: Any,
) -> None:
    """Fetch the conditions of runs or of CTF files into a folder, for work without a server.

    CTFS are files, directories, URLs and text lists, as for --ctf-input. The folder then serves as --condition-backend
    file://DIR. A second call adds to it, and downloads only what has changed.

    Example:
      o2flow snapshot --run 544772 --condition-backend "$CCDB_SERVER" -o ccdb
    """
    from o2flow.ops.snapshot import take_snapshot

    if not ctfs and not runs:
        raise click.UsageError("Name a run with --run, or CTF files.")
    clean_up_at_sigterm()
    settings = make_condition_settings({name.replace("_", "-"): value for name, value in options.items()})
    for line in take_snapshot(output_dir, settings, runs, ctfs, file_regex, also, 1000 * step, not without_tpc):
        click.echo(line)
