"""o2flow-farm"""

import sys
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from o2flow.errors import UserError
from o2flow.framework.declaring import pipe
from o2flow.framework.declaring.workflow import Workflow
from o2flow.framework.log import start_driver_log
from o2flow.framework.processes.standard_output import stdout_may_fail
from o2flow.ops.extras import has_extra
from o2flow.ops.farm.options import DEFAULT_CORES, DEFAULT_MEMORY, ClusterOptions, FarmOptions
from o2flow.workflows.tool import Tool, tool

_COUNT, _POSITIVE = click.IntRange(0), click.IntRange(1)


@tool(Tool, show_default=True)
@click.argument("inputs", nargs=-1)
@click.option("-o", "--output-dir", type=click.Path(path_type=Path), default="farm", help="Where the results go.")
@click.option("--file-regex", help="Which files of a directory are read; by default those with the reader's names.")
@click.option("--files-per-task", type=click.IntRange(1, 1000), default=1, help="The files that one workflow reads.")
@click.option("--retries", type=_COUNT, default=2, help="Further attempts for a file that fails.")
@click.option("--max-failures", type=_COUNT, help="Stop when more files have failed; by default never.")
@click.option("--merge", is_flag=True, help="At the end, join the outputs of all tasks.")
@click.option(
    "--cluster",
    "kind",
    type=click.Choice(["local", "slurm", "htcondor"], case_sensitive=False),
    help="Where the workers start; by default on this machine.",
)
@click.option("--scheduler", metavar="ADDRESS", help="Use this running Dask scheduler and its workers instead.")
@click.option(
    "--workers",
    type=click.IntRange(1, 5000),
    help="Tasks at a time. By default one job; on this machine one for each GPU, or else for every two cores.",
)
@click.option(
    "--worker-timeout", type=_COUNT, default=3600, help="Stop after so many seconds without a worker; 0 for never."
)
@click.option("--queue", help="A Slurm job's partition.")
@click.option("--account", help="A Slurm job's account.")
@click.option("--walltime", help="A Slurm job's time limit, as HH:MM:SS.  [default: 00:30:00]")
@click.option("--cores", type=_POSITIVE, help=f"Each job's cores.  [default: {DEFAULT_CORES}]")
@click.option("--memory", help=f"Each job's memory.  [default: {DEFAULT_MEMORY}]")
@click.option("--interface", help="The network between this machine and the jobs, such as ib0.")
@click.option("--job-directive", multiple=True, help='A further line for a job\'s header, such as "--qos=long".')
@click.option("--job-prologue", multiple=True, help="A shell command that a job runs first.")
@click.option("-b", "--batch", "--run", is_flag=True, expose_value=False, help="No effect: the farm always runs.")
def main(**given: Any) -> None:
    """Run the workflow on stdin over many files, on this machine or a batch farm.

    INPUTS are files, directories, URLs and text lists of these, which go to the workflow's reader. The same command
    again skips what is finished. The exit code is 1 if a file has failed, and manifest.json says why.

    Example:
      o2flow-sim --output-dir sample --ctf
      o2flow-ctf-reader-workflow --onlyDet ITS |
      o2flow-its-reco-workflow --clusters-from-upstream --condition-backend file://sample/ccdb |
      o2flow-farm sample --output-dir out --merge
    """
    options, cluster = farm_settings(given)
    pipe.prepare_standard_streams()
    try:
        upstream = pipe.read_upstream("o2flow-farm", can_run_alone=False)
    except pipe.UpstreamError:
        sys.exit(1)
    from o2flow.devices.saved_workflows import from_json
    from o2flow.ops.farm.run import run_farm
    from o2flow.ops.farm.template import Template

    start_driver_log("info", _show)
    manifest, interruption = run_farm(Template(from_json(upstream) if upstream else Workflow()), options, cluster)
    sys.exit(manifest.exit_code(interruption))


# Those that `o2flow reco` takes as they are.
FARM_OPTIONS = [
    option
    for option in main.params
    if option.expose_value and option.name not in ("inputs", "output_dir", "file_regex")
]


def farm_settings(given: Mapping[str, Any]) -> tuple[FarmOptions, ClusterOptions]:
    options, cluster = (
        {each.name: given[each.name] for each in fields(kind)} for kind in (FarmOptions, ClusterOptions)
    )
    if given["kind"] and given["scheduler"]:
        raise UserError("--cluster conflicts with --scheduler")
    if not given["scheduler"]:
        cluster["kind"] = given["kind"] or "local"
    settings = FarmOptions(**options), ClusterOptions(**cluster)
    if not has_extra("farm"):
        raise UserError("the farm needs Dask: pip install 'o2flow[farm]'")
    return settings


def _show(text: str) -> None:
    """Through the present sys.stdout, which the progress bar takes over. A closed one must not end the farm."""
    with stdout_may_fail():
        print(end=text)
