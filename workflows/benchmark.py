"""o2flow-benchmark: times a job on this machine."""

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from o2flow.devices.common.options import BACKENDS
from o2flow.its.files.cluster_file import CLUSTER_FILE_NAME
from o2flow.machine import MAX_THREADS
from o2flow.ops.benchmarks.ctf import benchmark_ctf
from o2flow.ops.benchmarks.its import benchmark_its
from o2flow.ops.benchmarks.reco import benchmark_reco
from o2flow.ops.benchmarks.timing import Figures
from o2flow.ops.benchmarks.tpc import benchmark_tpc
from o2flow.ops.benchmarks.tpc_tracking import DEFAULT_CLUSTERS, benchmark_tpc_tracking
from o2flow.ops.benchmarks.transport import benchmark_transport
from o2flow.ops.benchmarks.workloads import STANDARD_PBPB_COLLISIONS, STANDARD_TPC_CLUSTERS
from o2flow.ops.benchmarks.writer import benchmark_writer
from o2flow.ops.reco.survey import FIELD_FILE
from o2flow.tpc.codec.header import MAX_CLUSTERS
from o2flow.tpc.files.cluster_file import CLUSTER_FILE_NAME as TPC_FILE_NAME
from o2flow.tpc.keys import POOL_KEY
from o2flow.workflows.tool import ToolGroup, clean_up_at_sigterm, tool

_GPU_DEVICE = click.option(
    "--gpu-device", type=click.Choice(list(BACKENDS), case_sensitive=False), default="cpu", help="Where to compute."
)
_THREADS = click.option("--threads", type=click.IntRange(1, MAX_THREADS), help="CPU threads; 1 by default.")
_IN_WORKFLOW = click.option(
    "--in-workflow", is_flag=True, help="Also time the real device, between a replay from memory and a null sink."
)


@tool(ToolGroup, show_default=True)
def main() -> None:
    """Time the whole reconstruction from file to file, or one of its jobs from host memory to host memory.

    Example:
        o2flow-sim --output-dir sample
        o2flow-benchmark reco sample
    """


def _job(measure: Callable[..., Figures]) -> Callable[..., None]:
    """Adds the options that all jobs have, and prints the figures."""

    @click.option("--seconds", type=click.FloatRange(0, 3600), default=2.0, help="Time at least this long.")
    @click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
    @functools.wraps(measure)
    def run(as_json: bool, **options: Any) -> None:
        figures = measure(**options)
        click.echo(json.dumps(figures) if as_json else _as_text(figures))

    return run


@main.command(context_settings={"ignore_unknown_options": True})
@click.argument("words", metavar="INPUT...", nargs=-1, required=True, type=click.UNPROCESSED)
@click.option("--write", metavar="LIST", help="As for o2flow reco.")
@click.option("--gpu-device", metavar="DEVICE", help="As for o2flow reco.")
@click.option("--condition-backend", metavar="URL", help="As for o2flow reco.")
@click.option("--max-tf", type=click.IntRange(2), help="Time a run of so many timeframes, whatever --seconds is.")
@click.option(
    "-o", "--output-dir", type=click.Path(path_type=Path), default=".", help="Write here, into a temporary folder."
)
@click.option(
    "--megabytes",
    type=click.FloatRange(0, 1e7),
    default=12_000.0,  # Linux writes back from a tenth of the memory on, and then the disk sets the pace
    help="The most to write at a time. It is never more than half the free space.",
)
@_job
def reco(**options: Any) -> Figures:
    """Run all of o2flow reco, from file to file.

    INPUT and all further options are those of o2flow reco, and a short input is repeated. The clock starts when a
    third of the timeframes is done, and stops when the outputs are closed. No file is left.

    Example:
        o2flow-sim --output-dir sample
        o2flow-benchmark reco sample --json
    """
    clean_up_at_sigterm()
    return benchmark_reco(options)


@main.command()
@click.option("--input-dir", type=click.Path(path_type=Path), default=".", help=f"Holds {CLUSTER_FILE_NAME}.")
@click.option("--condition-backend", metavar="URL", help="By default $ALICEO2_CCDB_LOCALCACHE, else ./ccdb.")
@click.option("--beam-type", type=click.Choice(["pp", "PbPb"]), help="By default the conditions or the data tell.")
@click.option("--tracking-mode", help="sync (the default), async or cosmics.")
@click.option("--max-tf", type=click.IntRange(1), help="Take only the first so many timeframes.")
@click.option("--repeat-frames", type=click.IntRange(1), help="Join so many copies of all frames into one timeframe.")
@click.option("--cluster-anew", is_flag=True, help="First cluster anew, by default with squashing, as production does.")
@click.option("--configKeyValues", "key_values", default="", help='Parameters, as "Group.key=value;Group.key=value".')
@_GPU_DEVICE
@_THREADS
@_IN_WORKFLOW
@_job
def its(**options: Any) -> Figures:
    """Decode clusters, and find vertices and tracks.

    Example:
        o2flow-sim --output-dir sample
        o2flow-benchmark its --input-dir sample --condition-backend file://sample/ccdb
    """
    return benchmark_its(options)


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
    """Decode and sort compressed clusters. Simulated ones are compared with their truth.

    Example:
        o2flow-benchmark tpc --clusters 200000
    """
    return benchmark_tpc(options)


@main.command("tpc-tracking")
@click.option(
    "--input-dir",
    type=click.Path(path_type=Path),
    help=f"Holds {TPC_FILE_NAME}, and {FIELD_FILE} or a folder ccdb; by default collisions are simulated.",
)
@click.option(
    "--clusters",
    type=click.IntRange(0, MAX_CLUSTERS),
    help="Repeat each timeframe in time to about so many, at the occupancy of Pb-Pb at 50 kHz, or cut it short. "
    f"[default: the input as it is, or {DEFAULT_CLUSTERS}]",
)
@click.option("--max-tf", type=click.IntRange(1), help="Take only the first so many timeframes.")
@click.option("--condition-backend", metavar="URL", help="For the drift and the correction maps, as for o2flow reco.")
@click.option("--tpc-shifts", type=click.Path(path_type=Path), help="A table of shifts, as for o2flow reco.")
@click.option(
    "--configKeyValues",
    "key_values",
    default="",
    help=f'Parameters, as "Group.key=value;Group.key=value". {POOL_KEY} limits the memory, in bytes.',
)
@_GPU_DEVICE
@_THREADS
@_job
def tpc_tracking(**options: Any) -> Figures:
    """Find and fit the TPC's tracks, with their dE/dx.

    On a GPU, device_ms is the time without the copies from and to the host, unless the timeframe has to be cut. The
    checksum of the tracks is the same on every back end.

    Example:
        o2flow-benchmark tpc-tracking --clusters 100000
    """
    return benchmark_tpc_tracking(options)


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
@click.option(
    "--ans-version",
    type=click.Choice(["1.0", "0.1", "compat"]),
    default="1.0",
    help="The entropy coder. 0.1 and compat are the older one, with an external dictionary.",
)
@_job
def ctf(**options: Any) -> Figures:
    """Entropy-encode and decode an ITS and a TPC timeframe. The results are compared with their sources.

    Example:
        o2flow-benchmark ctf --onlyDet TPC --clusters 200000
    """
    return benchmark_ctf(options)


@main.command()
@click.option("--output-dir", type=click.Path(path_type=Path), default=".", help="Write here, into a temporary folder.")
@click.option(
    "--events", type=click.IntRange(1, 1000), default=STANDARD_PBPB_COLLISIONS, help="Pb-Pb collisions to track."
)
@click.option("--clusters", type=click.IntRange(0, MAX_CLUSTERS), default=STANDARD_TPC_CLUSTERS, help="TPC clusters.")
@click.option("--megabytes", type=click.FloatRange(0, 100_000), default=10_000.0, help="The size of each file.")
@click.option("--timeframes", type=click.IntRange(1), help="Write so many into each file instead.")
@_job
def writer(**options: Any) -> Figures:
    """Write tracks, TPC clusters and CTFs.

    They take turns with plain writes of as many bytes.

    Example:
        o2flow-benchmark writer --events 2 --clusters 200000 --megabytes 20
    """
    return benchmark_writer(options)


@main.command()
@click.option("--megabytes", type=click.FloatRange(0, 100_000), default=700.0, help="The large payload's size.")
@_job
def transport(**options: Any) -> Figures:
    """Pass payloads between devices, and start the ITS pipe.

    A large payload goes over one hop, and small ones through three devices.

    Example:
        o2flow-benchmark transport --megabytes 20
    """
    return benchmark_transport(options["megabytes"], options["seconds"])


def _as_text(figures: Figures, indent: str = "") -> str:
    return "\n".join(
        f"{indent}{name}\n{_as_text(value, indent + '  ')}"
        if isinstance(value, dict)
        else f"{indent + name:39} {value}"
        for name, value in figures.items()
    )
