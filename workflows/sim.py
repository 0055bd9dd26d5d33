"""o2flow-sim: writes a simulated sample."""

from pathlib import Path
from typing import Any

import click

from o2flow.configs.loader import load_detector
from o2flow.its.files.digit_file import DIGIT_FILE_NAME
from o2flow.simulation.ctf_sample import CTF_FILE_NAME
from o2flow.simulation.options import BEAMS
from o2flow.simulation.sample import SimulationOptions, write_sample
from o2flow.workflows.tool import Tool, clean_up_at_sigterm, tool

_DEFAULT = SimulationOptions()


@tool(Tool, show_default=True)
@click.option("--output-dir", type=click.Path(path_type=Path), default=".", help="Where the sample goes.")
@click.option("--detector", default="its2", metavar="NAME_OR_FILE", help="its2, its3, alice3 or a TOML file.")
@click.option(
    "--beam-type", type=click.Choice(list(BEAMS)), default=_DEFAULT.beam_type, help="Collisions, or cosmic muons."
)
@click.option("--timeframes", default=_DEFAULT.timeframes, help="Number of timeframes.")
@click.option("--events", default=_DEFAULT.events, help="Collisions or muons per timeframe.")
@click.option(
    "--frames",
    type=int,
    help="Readout frames per timeframe. By default as many as the events take at the nominal rate, up to 32 orbits.",
)
@click.option("--seed", default=_DEFAULT.seed, help="The same seed and options give the same sample.")
@click.option("--bz", type=float, help="Field in kG. By default the detector's nominal one, or -5.")
@click.option("--beam-x", default=_DEFAULT.beam_x, help="Beam position in cm.")
@click.option("--beam-y", default=_DEFAULT.beam_y, help="Beam position in cm.")
@click.option("--noise", default=_DEFAULT.noise, help="The chance that a pixel fires in a readout frame.")
@click.option("--dead-chips", default=_DEFAULT.dead_chips, metavar="FRACTION", help="The share of dead chips.")
@click.option(
    "--misalignment",
    default=_DEFAULT.misalignment,
    metavar="MICROMETRES",
    help="The standard deviation of each chip's shift along its sensor's two axes.",
)
@click.option(
    "--late-clusters",
    default=_DEFAULT.late_clusters,
    metavar="FRACTION",
    help="The share of the hits that is read out in the next frame.",
)
@click.option(
    "--digits", is_flag=True, help="Follow each pixel, and also write itsdigits.root. The next three imply it."
)
@click.option(
    "--repeats",
    default=_DEFAULT.repeats,
    metavar="FRACTION",
    help="The share of the hits whose pixels stay fired into the next frame.",
)
@click.option("--hot-pixels", default=_DEFAULT.hot_pixels, help="So many pixels fire in most frames.")
@click.option("--ctf", is_flag=True, help="Also write the sample as a CTF file.")
@click.option("--tpc-clusters", type=int, help="Also simulate the TPC, with so many clusters per timeframe.")
@click.option(
    "--tpc-max-time-bin", default=_DEFAULT.tpc_max_time_bin, help="The TPC's last time bin; 0 gives triggered data."
)
def main(output_dir: Path, detector: str, **settings: Any) -> None:
    """Simulate ITS timeframes, and TPC timeframes if asked.

    Writes o2clus_its.root, truth.npz and the conditions in ccdb/; for a detector of plain cylinders, points.csv and
    truth.npz; for the TPC, tpc-compclusters.root and tpc-true-clusters.root. The noise map in ccdb/ lists the hot
    pixels, and the dead map the dead chips.

    Example:
        o2flow-sim --output-dir sample --beam-type PbPb --events 3 --ctf
    """
    clean_up_at_sigterm()
    try:
        options = SimulationOptions(**settings, detector=load_detector(detector))
        truth = write_sample(output_dir, options)
    except MemoryError as error:
        raise click.ClickException("out of memory: ask for fewer events, timeframes or TPC clusters") from error
    events = "cosmic muons" if options.beam_type == "cosmics" else f"{options.beam_type} collisions"
    click.echo(
        f"Wrote {options.timeframes} timeframe(s) with {len(truth['event_z']):,} {events}"
        f" and {len(truth['cluster_tf']):,} clusters to {output_dir}"
    )
    if options.has_digits:
        click.echo(f"Its digits are in {DIGIT_FILE_NAME}" + f", and its CTF is {CTF_FILE_NAME}" * options.ctf)
    if options.tpc_clusters is not None:
        click.echo(f"Each timeframe also has {options.tpc_clusters:,} TPC clusters")
