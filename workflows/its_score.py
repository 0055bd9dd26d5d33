"""o2flow-its-score: compares tracks, vertices and V0s with its sample's truth."""

import math
from pathlib import Path

import click

from o2flow.errors import UserError
from o2flow.io.root.reading import is_root_file
from o2flow.its.files.result_tables import read_track_table, read_vertex_table
from o2flow.simulation.file_scoring import has_tpc_tracks, score_files, score_tpc_file
from o2flow.simulation.scoring import Score
from o2flow.simulation.table_scoring import score_plain_tracks
from o2flow.simulation.tpc_scoring import TpcScore
from o2flow.simulation.truth import TRUTH_FILE_NAME, read_truth
from o2flow.simulation.truth_files import open_truth
from o2flow.simulation.vertex_scoring import VertexScore
from o2flow.workflows.tool import Tool, tool


@tool(Tool)
@click.argument("sample_dir", type=click.Path(path_type=Path))
@click.argument("tracks_file", type=click.Path(path_type=Path))
@click.option("--min-pt", type=float, help="Count only particles and tracks above this pT, in GeV/c.")
@click.option("--vertices", type=click.Path(path_type=Path), help="The table of vertices beside a table of tracks.")
@click.option(
    "--clusters",
    type=click.Path(path_type=Path),
    help="The tracks' clusters, if made anew or the truth is O2's. By default o2clus_its.root beside the tracks.",
)
def main(
    sample_dir: Path, tracks_file: Path, min_pt: float | None, vertices: Path | None, clusters: Path | None
) -> None:
    """Print efficiency and fake rate of the tracks in TRACKS_FILE, from the truth in SAMPLE_DIR.

    The truth is truth.npz, or O2's o2sim_Kine.root or collisioncontext.root, and may also be named itself. TRACKS_FILE
    is a ROOT file of the track writer or of O2, or a table of o2flow-track-points. Primary vertices and V0s are scored
    too, if o2flow's files of them lie beside it. TRACKS_FILE may also be tpctracks.root, if truth.npz has the TPC.

    Example:
        o2flow-sim --output-dir sample
        o2flow-its-cluster-reader-workflow --input-dir sample |
        o2flow-its-reco-workflow --clusters-from-upstream --condition-backend file://sample/ccdb --run
        o2flow-its-score sample o2trac_its.root
    """
    if is_root_file(tracks_file) and has_tpc_tracks(tracks_file):
        if vertices or clusters:
            raise UserError(f"--vertices and --clusters go with ITS tracks, and {tracks_file} has those of the TPC")
        report = _tpc_report(score_tpc_file(open_truth(sample_dir), tracks_file, min_pt))
    elif is_root_file(tracks_file):
        if vertices:
            raise UserError(f"--vertices goes with a table of tracks, and {tracks_file} has its own vertices")
        of_tracks, of_vertices = score_files(open_truth(sample_dir), tracks_file, clusters, min_pt)
        report = _report(of_tracks) | (_vertex_report(of_vertices) if of_vertices else {})
    else:
        if clusters:
            raise UserError(f"--clusters goes with a track file, and {tracks_file} is a table")
        truth = read_truth(sample_dir / TRUTH_FILE_NAME if sample_dir.is_dir() else sample_dir)
        found = read_vertex_table(vertices) if vertices else None
        report = _report(score_plain_tracks(truth, *read_track_table(tracks_file), found, min_pt))
    for name, value in report.items():
        click.echo(f"{name:<26}{value:>10}")


def _report(score: Score) -> dict[str, str]:
    return {
        "timeframes": f"{score.timeframes:,}",
        "tracks": f"{score.tracks:,}",
        "efficiency": _figure(score.efficiency),
        "  pT < 0.2 GeV/c": _figure(score.soft_efficiency),
        "  pT > 0.5 GeV/c": _figure(score.hard_efficiency),
        "  with every layer": _figure(score.complete_efficiency),
        "  short particles": _figure(score.short_efficiency),
        "  one layer lost": _figure(score.one_layer_lost_efficiency),
        "  across two frames": _figure(score.two_frame_efficiency),
        "fake rate": _figure(score.fake_rate),
        "duplicates": _figure(score.duplicate_rate),
        "pT resolution": _figure(score.pt_resolution),
        "q/pT pull width": _figure(score.q2pt_pull_width, ".2f"),
        "vertex efficiency": _figure(score.vertex_efficiency),
    }


def _tpc_report(score: TpcScore) -> dict[str, str]:
    return {
        "timeframes": f"{score.timeframes:,}",
        "TPC tracks": f"{score.tracks:,}",
        "findable primaries": f"{score.findable:,}",
        "efficiency": _figure(score.efficiency),
        "  pT < 0.2 GeV/c": _figure(score.soft_efficiency),
        "  secondaries": _figure(score.secondary_efficiency),
        "clones": _figure(score.clone_rate),
        "fake rate": _figure(score.fake_rate),
        "later legs of loopers": _figure(score.later_leg_rate),
        "clusters attached": _figure(score.attached),
        "q/pT resolution": _figure(score.q2pt_resolution),
        "q/pT bias": _figure(score.q2pt_bias),
        **{f"{name} pull width": _figure(width, ".2f") for name, width in score.pull_widths.items()},
        "time resolution in bins": _figure(score.time_resolution, ".1f"),
        "dE/dx resolution": _figure(score.dedx_resolution),
    }


def _vertex_report(score: VertexScore) -> dict[str, str]:
    report = {
        "primary vertices": f"{score.vertices:,}",
        "  collisions found": _figure(score.efficiency),
        "  split": _figure(score.split_rate),
        "  false": _figure(score.false_rate),
        "  z resolution in um": _figure(1e4 * score.z_resolution, ".1f"),
        **{f"  {axis} pull width": _figure(width, ".2f") for axis, width in score.pull_widths.items()},
        "wrong collision": _figure(score.wrong_collision_rate),
        "no collision": _figure(score.no_collision_rate),
        "ambiguous collision": _figure(score.ambiguous_rate),
        **{f"DCA {axis} pull width": _figure(width, ".2f") for axis, width in score.dca_pull_widths.items()},
    }
    for name, decay in score.decays.items():
        report |= {
            f"{name} findable": f"{decay.findable:,}",
            f"  {name} found": _figure(decay.efficiency),
            f"  {name} purity": _figure(decay.purity),
            f"  {name} shift in MeV": _figure(1e3 * decay.peak_shift, ".1f"),
            f"  {name} width in MeV": _figure(1e3 * decay.peak_width, ".1f"),
        }
    return report


def _figure(value: float, form: str = ".2%") -> str:
    return format(value, form) if math.isfinite(value) else "n/a"
