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
@click.option(
    "--current",
    type=float,
    metavar="AMPERES",
    help="The solenoid's field in place of a uniform one: ±30000, ±12000 or 0.",
)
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
@click.option("--tpc", is_flag=True, help="Follow the particles through the TPC, and also write its clusters.")
@click.option("--tpc-noise", default=_DEFAULT.tpc_noise, help="Noise signals in the TPC for each signal of a particle.")
@click.option(
    "--tpc-dead",
    multiple=True,
    metavar="SECTORS:ROWS",
    help="Rows without clusters, such as 0-35:70, or 3:0-62 for an inner chamber. It may be repeated.",
)
@click.option(
    "--tpc-distortions",
    default=_DEFAULT.tpc_distortions,
    metavar="CM",
    help="Let space charge shift the clusters by up to about so much, and write the map that corrects them.",
)
@click.option(
    "--tpc-drift-velocity", default=_DEFAULT.tpc_drift_velocity, help="In cm/µs. It goes into the conditions."
)
@click.option(
    "--tpc-clusters",
    type=int,
    help="In place of --tpc, a load for the TPC's codec: so many clusters per timeframe, unrelated to the collisions.",
)
@click.option(
    "--tpc-max-time-bin", default=_DEFAULT.tpc_max_time_bin, help="The TPC's last time bin; 0 gives triggered data."
)
def main(output_dir: Path, detector: str, **settings: Any) -> None:
    """Simulate ITS timeframes, and TPC timeframes if asked.

    Writes o2clus_its.root, truth.npz and the conditions in ccdb/; for a detector of plain cylinders, points.csv and
    truth.npz. --tpc adds tpc-native-clusters.root, and --tpc-clusters adds tpc-compclusters.root and
    tpc-true-clusters.root. The noise map in ccdb/ lists the hot pixels, and the dead map the dead chips.

    Example:
        o2flow-sim --output-dir sample --beam-type PbPb --events 3 --ctf
        o2flow-sim --output-dir barrel --tpc --current -30000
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
    if options.tpc:
        click.echo(f"The same collisions have {len(truth['tpc_tf']):,} TPC clusters")
    if options.tpc_clusters is not None:
        click.echo(f"Each timeframe also has {options.tpc_clusters:,} TPC clusters")
