"""o2flow reco"""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from o2flow.devices.common.options import BACKENDS, GPU_DEVICE, OUTPUT_DIR
from o2flow.devices.ctf.specs import MASK_NOISE
from o2flow.errors import UserError, without_passwords
from o2flow.framework.declaring import common_options as common
from o2flow.framework.declaring import pipe
from o2flow.framework.declaring.help import FoldedOption
from o2flow.framework.declaring.options import SpecOption, first_of_each_name, given_values
from o2flow.framework.declaring.stage import split_off_quoted_options
from o2flow.io.access import writing
from o2flow.ops.reco.choices import AUTO, PRODUCTION, STORED
from o2flow.ops.reco.log_file import LogFile
from o2flow.ops.reco.screen import STDERR, STDOUT, show
from o2flow.workflows.farm import FARM_OPTIONS, farm_settings
from o2flow.workflows.reco_job import Job, Request
from o2flow.workflows.reco_pipe import ALL, COMMANDS, NONE, WORDS, parse_products
from o2flow.workflows.tool import Tool, tool

_QUOTED = "o2flow.quoted_options"
# The command has its own, or they name files of one device. The latter are for --<device> "…".
_NOT_PASSED_ON = (
    GPU_DEVICE.name,
    OUTPUT_DIR.name,
    "input-dir",
    "ctf-input",
    "treename",
    "clusterbranch",
    "mcbranch",
    "threads",
    "skip",
    "skip-v0s",
    "aod-writer-resdir",
)
_IN_SHORT_HELP = ("max-tf", "configKeyValues", "root-layout", "skip-damaged-tf", "resume")
_PIPE_OPTIONS = [
    spec
    for spec in first_of_each_name(
        [
            *(spec for command in COMMANDS.values() for device in command.devices for spec in device.options),
            MASK_NOISE,
            *(common.KEY_VALUES, common.CONFIG_FILE, common.HBFUTILS_CONFIG),
            *common.PROCESS_OPTIONS,
            *common.DRIVER_OPTIONS,
        ]
    )
    if spec.is_obeyed
    and spec.name not in _NOT_PASSED_ON
    and not spec.name.endswith(("infile", "outfile"))
    and spec not in (common.CONDITION_BACKEND, common.QUIET, common.COMPLETION_POLICY)
]


class _Reco(Tool):
    folded_title = "the other options of the pipe, and those of the farm"

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.params += [*map(SpecOption, _PIPE_OPTIONS), *FARM_OPTIONS]

    def is_folded(self, option: click.Parameter) -> bool:
        if isinstance(option, SpecOption):
            return option.spec.name not in _IN_SHORT_HELP
        return option in FARM_OPTIONS or super().is_folded(option)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        pipe.prepare_standard_streams()
        end = args.index("--") if "--" in args else len(args)
        try:
            arguments, ctx.meta[_QUOTED] = split_off_quoted_options(args[:end], self.get_params(ctx), ())
        except UserError as error:
            raise click.UsageError(str(error), ctx) from None
        return super().parse_args(ctx, arguments + args[end:])


@tool(_Reco, show_default=True)
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT…")
@click.option(
    "-o",
    "--output-dir",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Where the files go. It is made if need be.  [default: the working directory, or farm on a farm]",
)
@click.option(
    "--condition-backend",
    metavar="URL",
    help="A snapshot's folder, or CCDB servers.  [default: $DPL_CONDITION_BACKEND, else ccdb beside the input or here]",
)
@click.option(
    "--write",
    metavar="LIST",
    multiple=True,
    help=f"A comma list of {', '.join(WORDS)}; {ALL} that the input allows; or {NONE}, to track only.  "
    "[default: aod,qc, or tpc-tracks,qc without the ITS]",
)
@click.option(
    "--gpu-device",
    type=click.Choice([AUTO, *BACKENDS], case_sensitive=False),
    metavar="[auto|cpu|cuda|hip]",
    default=AUTO,
    help="Where to compute. auto takes this machine's GPUs, if it has any.",
)
@click.option(
    "--clustering",
    type=click.Choice([AUTO, STORED, PRODUCTION], case_sensitive=False),
    default=AUTO,
    help="Track the stored ITS clusters, or make them anew as production does. auto does that for recorded runs.",
)
@click.option("--onlyDet", "only", metavar="LIST", default="all", help="The detectors to consider: ITS, TPC.")
@click.option(
    "--disable-root-output", cls=FoldedOption, is_flag=True, help="Make all of --write but the QC, and write no file."
)
@click.option("--print", "prints", is_flag=True, help="Print the equivalent pipe, and run nothing.")
@click.option("--no-merge", cls=FoldedOption, is_flag=True, help="On a farm, leave the tasks' outputs apart.")
@click.pass_context
def reco(context: click.Context, /, inputs: tuple[str, ...], prints: bool, **values: Any) -> None:
    """Reconstruct CTFs, clusters or digits, on all GPUs of this machine or on a farm.

    An INPUT is a CTF file, a URL, a text list or a folder of these; or a folder with o2clus_its.root, itsdigits.root,
    tpc-native-clusters.root or tpc-compclusters.root, or such a file itself. The detectors, the run and the beam type
    are found in the data.

    The options of the pipe's commands are passed on, and --<device> "OPTIONS" reaches one device. Any option of the
    farm, such as --workers N or --cluster slurm, runs the files as tasks there.

    Example:
      o2flow-sim --output-dir sample
      o2flow reco sample -o results
    """
    passed_on = given_values(context)
    try:
        sys.exit(_run(Job(_request(context, inputs, values, passed_on)), prints))
    except UserError as error:
        if not prints and (path := passed_on.get(common.REPORT.name)):  # an older report must not pass for this run's
            from o2flow.framework.driver.report import write_setup_report

            with suppress(UserError):
                write_setup_report(path, str(error))
        show(f"Error: {error}".splitlines(), STDERR)
        sys.exit(1)


def _request(
    context: click.Context, inputs: tuple[str, ...], values: dict[str, Any], passed_on: dict[str, Any]
) -> Request:
    farm_words = {
        option.opts[-1].removeprefix("--"): values[option.name]
        for option in FARM_OPTIONS
        if option.name and context.get_parameter_source(option.name) is ParameterSource.COMMANDLINE
    }
    farm = None
    if farm_words or values["no_merge"]:
        if values["merge"] and values["no_merge"]:
            raise UserError("--merge conflicts with --no-merge")
        values["merge"], values["output_dir"] = not values["no_merge"], values["output_dir"] or Path("farm")
        farm = farm_settings(values | {"inputs": (), "file_regex": None})
        farm_words |= {"merge": True} if values["merge"] else {}
    return Request(
        inputs=inputs,
        output_dir=(values["output_dir"] or Path()).expanduser(),
        condition_backend=values["condition_backend"],
        products=parse_products(values["write"]) if values["write"] else set(),
        has_writers=not values["disable_root_output"],
        gpu_device=BACKENDS.get(values["gpu_device"], AUTO),
        clustering=values["clustering"],
        detectors=values["only"],
        passed_on=passed_on,
        quoted=context.meta[_QUOTED],
        farm=farm,
        farm_options=farm_words,
    )


def _run(job: Job, prints: bool) -> int:
    """Returns the exit code."""
    request = job.request
    show([*job.remarks, *(f"Warning: {each}" for each in job.warnings * prints)], STDERR if prints else STDOUT)
    if prints:
        if (safe := without_passwords(text := job.shell_text())) != text:
            show(["Warning: The printed pipe has no passwords. Keep those of its servers in ~/.netrc"], STDERR)
        click.echo(os.fsencode(safe))
        return 0
    log = LogFile(request.output_dir, [*job.remarks, *job.warnings])
    if request.farm:
        from o2flow.ops.reco.on_farm import run_on_farm  # needs Dask

        return run_on_farm(job.workflow, *job.farm_settings(), log, job.warnings)
    from o2flow.framework.driver.run import run_workflow
    from o2flow.ops.reco.display import QuietConsole

    with writing(request.output_dir):
        request.output_dir.mkdir(parents=True, exist_ok=True)
    log.open(continues=job.plan.configuration[common.RESUME])
    return run_workflow(job.plan, QuietConsole(log, job.warnings, has_chosen_gpu=request.gpu_device == AUTO))
