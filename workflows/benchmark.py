"""o2flow-benchmark: times a job on this machine."""

import functools
import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from o2flow.compute.backends import open_backend
from o2flow.compute.cores import MAX_THREADS, all_cores
from o2flow.ctf.detectors import choose_detectors
from o2flow.devices.common.backend_option import BACKENDS
from o2flow.devices.its.conditions import ConditionsReader
from o2flow.devices.its.specs import TRACKER
from o2flow.devices.tpc.specs import DECODER, check_can_verify
from o2flow.errors import UserError
from o2flow.framework.declaring.key_values import parse_key_values
from o2flow.its.files.cluster_file import CLUSTER_FILE_NAME
from o2flow.its.idle_keys import idle_keys
from o2flow.its.records import Clusters
from o2flow.its.settings import make_settings
from o2flow.its.tracker import open_tracker_backend
from o2flow.ops.benchmarks.ctf import benchmark_codec
from o2flow.ops.benchmarks.its import benchmark_tracker, join_frames
from o2flow.ops.benchmarks.probe_runs import command
from o2flow.ops.benchmarks.replay import Replay, benchmark_in_workflow
from o2flow.ops.benchmarks.tpc import benchmark_decoder
from o2flow.ops.benchmarks.transport import benchmark_transport
from o2flow.ops.benchmarks.workloads import STANDARD_TPC_CLUSTERS, its_workload, read_timeframes, tpc_workload
from o2flow.tpc.codec.compressed import CompressedClusters
from o2flow.tpc.codec.decoder import Decoder
from o2flow.tpc.codec.header import MAX_CLUSTERS
from o2flow.tpc.keys import THREADS_KEY
from o2flow.workflows.tool import ToolGroup, tool

_GPU_DEVICE = click.option(
    "--gpu-device", type=click.Choice(list(BACKENDS), case_sensitive=False), default="cpu", help="Where to compute."
)
_THREADS = click.option("--threads", type=click.IntRange(1, MAX_THREADS), help="Of the CPU back end; 1 by default.")
_IN_WORKFLOW = click.option(
    "--in-workflow", is_flag=True, help="Also time the real device, between a replay from memory and a null sink."
)

Figures = dict[str, Any]


@tool(ToolGroup, show_default=True)
def main() -> None:
    """Time a job with the production settings, from host memory to host memory."""


def _job(measure: Callable[..., Figures]) -> Callable[..., None]:
    """Adds the options that all jobs have, and prints the figures."""

    @click.option("--seconds", type=click.FloatRange(0, 3600), default=2.0, help="Time at least this long.")
    @click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
    @functools.wraps(measure)
    def run(as_json: bool, **options: Any) -> None:
        figures = measure(**options)
        click.echo(json.dumps(figures) if as_json else _as_text(figures))

    return run


@main.command()
@click.option("--input-dir", type=click.Path(path_type=Path), default=".", help=f"Holds {CLUSTER_FILE_NAME}.")
@click.option("--condition-backend", metavar="URL", help="By default $ALICEO2_CCDB_LOCALCACHE, else ./ccdb.")
@click.option("--beam-type", type=click.Choice(["pp", "PbPb"]), default="pp", help="Chooses the vertexer's cuts.")
@click.option("--tracking-mode", help="sync (the default), async or cosmics.")
@click.option("--max-tf", type=click.IntRange(1), help="Take only the first so many timeframes.")
@click.option("--repeat-frames", type=click.IntRange(1), help="Join so many copies of all frames into one timeframe.")
@click.option("--configKeyValues", "key_values", default="", help='Parameters, as "Group.key=value;Group.key=value".')
@_GPU_DEVICE
@_THREADS
@_IN_WORKFLOW
@_job
def its(**options: Any) -> Figures:
    """Decode clusters, and find vertices and tracks."""
    settings = make_settings(options["tracking_mode"], options["beam_type"], parse_key_values(options["key_values"]))
    if settings.needs_workflow:
        where = "outside the workflow" if options["in_workflow"] else "on a benchmark"
        click.echo(f"dropTFUponFailure, saveTimeBenchmarks and printMemory have no effect {where}", err=True)
    if settings.ignored_keys:
        click.echo(f"These keys have no meaning in o2flow: {', '.join(settings.ignored_keys)}", err=True)
    for key, reason in idle_keys(settings).items():
        click.echo(f"{key} has no effect: {reason}", err=True)
    settings = replace(settings, threads=options["threads"] or settings.threads)
    backend = open_tracker_backend(BACKENDS[options["gpu_device"]], settings)
    conditions = ConditionsReader(options["condition_backend"]).at()
    timeframes = read_timeframes(options["input_dir"] / CLUSTER_FILE_NAME, options["max_tf"])
    if options["repeat_frames"]:
        timeframes = [join_frames(timeframes, options["repeat_frames"])]
    figures = benchmark_tracker(backend, settings, conditions, timeframes, options["seconds"])
    if options["in_workflow"]:
        del backend  # The device needs its memory.
        figures |= benchmark_in_workflow(_its_replay(options, timeframes), figures, options["seconds"])
    return figures


@main.command()
@click.option(
    "--clusters", type=click.IntRange(0, MAX_CLUSTERS), help=f"Simulate so many; {STANDARD_TPC_CLUSTERS} by default."
)
@click.option("--infile", type=click.Path(path_type=Path), help="Take this file's first timeframe instead.")
@click.option("--verify", is_flag=True, help="Also compare the GPU's clusters with the CPU's.")
@_GPU_DEVICE
@_THREADS
@_IN_WORKFLOW
@_job
def tpc(**options: Any) -> Figures:
    """Decode and sort compressed clusters. Simulated ones are compared with their truth."""
    backend = open_backend(BACKENDS[options["gpu_device"]], options["threads"] or 1)
    if options["verify"]:
        check_can_verify(BACKENDS[options["gpu_device"]])
    compressed, expected = tpc_workload(options["infile"], options["clusters"])
    if options["verify"]:
        expected["the CPU"] = Decoder(open_backend("cpu", all_cores())).decode(compressed)[0]
    figures = benchmark_decoder(backend, compressed, expected, options["seconds"])
    if options["in_workflow"]:
        del backend, expected  # The device needs their memory.
        figures |= benchmark_in_workflow(_tpc_replay(options, compressed), figures, options["seconds"])
    return figures


@main.command()
@click.option("--onlyDet", "detectors", default="ITS,TPC", help="The detectors to time.")
@click.option(
    "--input-dir",
    type=click.Path(path_type=Path),
    help=f"Take the ITS clusters from its {CLUSTER_FILE_NAME}; by default a Pb-Pb timeframe is simulated.",
)
@click.option("--max-tf", type=click.IntRange(1), help="Take only the first so many of its timeframes.")
@click.option("--repeat-frames", type=click.IntRange(1), help="Join so many copies of all frames; 1 by default.")
@click.option(
    "--clusters",
    type=click.IntRange(0, MAX_CLUSTERS),
    help=f"Simulate so many in the TPC; {STANDARD_TPC_CLUSTERS} by default.",
)
@click.option("--infile", type=click.Path(path_type=Path), help="Take this file's first TPC timeframe instead.")
@click.option("--threads", type=click.IntRange(1, MAX_THREADS), default=1, help="Columns to decode at a time.")
@_job
def ctf(**options: Any) -> Figures:
    """Entropy-decode the columns of an ITS and a TPC timeframe. The results are compared with their sources."""
    detectors = choose_detectors(options["detectors"], "none")
    its_options = ("input_dir", "max_tf", "repeat_frames")
    for detector, names in {"ITS": its_options, "TPC": ("clusters", "infile")}.items():
        if detector not in detectors and (given := [name for name in names if options[name] is not None]):
            raise UserError(f"--{given[0].replace('_', '-')} belongs to the {detector}, which --onlyDet leaves out")
    clusters = its_workload(*(options[name] for name in its_options)) if "ITS" in detectors else None
    compressed = tpc_workload(options["infile"], options["clusters"])[0] if "TPC" in detectors else None
    return benchmark_codec(clusters, compressed, options["threads"], options["seconds"])


@main.command()
@click.option("--megabytes", type=click.FloatRange(0, 100_000), default=700.0, help="Of the large payload.")
@_job
def transport(**options: Any) -> Figures:
    """Pass a large payload over one hop and small ones through three devices, and start the ITS pipe."""
    return benchmark_transport(options["megabytes"], options["seconds"])


def _its_replay(options: dict[str, Any], timeframes: list[Clusters]) -> Replay:
    keys = [f"{group}.nThreads={options['threads']}" for group in ("ITSCATrackerParam", "ITSVertexerParam")]
    stage = command(
        "its_reco",
        *("--clusters-from-upstream", "--disable-root-output"),
        *("--configKeyValues", ";".join([options["key_values"], *(keys if options["threads"] else ())])),
        *(
            f"--{name.replace('_', '-')}={options[name]}"
            for name in ("condition_backend", "beam_type", "tracking_mode", "gpu_device")
            if options[name] is not None
        ),
    )
    return Replay(TRACKER, stage, list(map(vars, timeframes)), {"tracks": "tracks", "vertices": "vertices"})


def _tpc_replay(options: dict[str, Any], compressed: CompressedClusters) -> Replay:
    stage = command(
        "tpc_reco",
        *("--input-type", "compressed-clusters", "--disable-root-input"),
        *("--output-type", "clusters", "--disable-root-output"),
        *("--gpu-device", options["gpu_device"], "--configKeyValues", f"{THREADS_KEY}={options['threads'] or 1}"),
    )
    return Replay(DECODER, stage, [{"compressed": compressed.message}], {"native": "bytes_out"})


def _as_text(figures: Figures, indent: str = "") -> str:
    return "\n".join(
        f"{indent}{name}\n{_as_text(value, indent + '  ')}" if isinstance(value, dict) else f"{indent + name:28}{value}"
        for name, value in figures.items()
    )
