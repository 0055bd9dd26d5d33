"""o2flow-its-score: compares a track file with its sample's truth."""

import math
from collections.abc import Iterator
from pathlib import Path

import click

from o2flow.errors import UserError
from o2flow.io.root.reading import is_root_file
from o2flow.its.files.result_tables import read_track_table, read_vertex_table
from o2flow.its.records import Reconstruction
from o2flow.simulation.matching import in_terms_of_truth, with_clusters
from o2flow.simulation.scoring import Score, score_tracks
from o2flow.simulation.table_scoring import score_plain_tracks
from o2flow.simulation.truth import TRUTH_FILE_NAME, Truth, read_truth
from o2flow.workflows.tool import Tool, tool


@tool(Tool)
@click.argument("sample_dir", type=click.Path(path_type=Path))
@click.argument("tracks_file", type=click.Path(path_type=Path))
@click.option("--min-pt", type=float, help="Count only particles and tracks above this pT, in GeV/c.")
@click.option("--vertices", type=click.Path(path_type=Path), help="The table of vertices beside a table of tracks.")
@click.option(
    "--clusters",
    type=click.Path(path_type=Path),
    help="The tracks' clusters, if they were made anew. By default o2clus_its.root beside the tracks.",
)
def main(
    sample_dir: Path, tracks_file: Path, min_pt: float | None, vertices: Path | None, clusters: Path | None
) -> None:
    """Print efficiency and fake rate of the tracks in TRACKS_FILE, from SAMPLE_DIR/truth.npz.

    TRACKS_FILE is a ROOT file of the track writer or of O2, or a table of o2flow-track-points.

    Example:
        o2flow-sim --output-dir sample
        o2flow-its-cluster-reader-workflow --input-dir sample |
        o2flow-its-reco-workflow --clusters-from-upstream --condition-backend file://sample/ccdb --run
        o2flow-its-score sample o2trac_its.root
    """
    score = _score(read_truth(sample_dir / TRUTH_FILE_NAME), tracks_file, vertices, clusters, min_pt)
    for name, value in _report(score).items():
        click.echo(f"{name:<26}{value:>10}")


def _score(truth: Truth, tracks: Path, vertices: Path | None, clusters: Path | None, min_pt: float | None) -> Score:
    if not is_root_file(tracks):
        if clusters:
            raise UserError(f"--clusters goes with a track file, and {tracks} is a table")
        found = read_vertex_table(vertices) if vertices else None
        return score_plain_tracks(truth, *read_track_table(tracks), found, min_pt)
    if vertices:
        raise UserError(f"--vertices goes with a table of tracks, and {tracks} has its own vertices")
    return score_tracks(truth, _reconstructions(truth, tracks, clusters), min_pt)


def _reconstructions(truth: Truth, path: Path, cluster_file: Path | None) -> Iterator[Reconstruction]:
    for number, (entry, clusters) in enumerate(with_clusters(truth, path, cluster_file)):
        if entry.tf_counter != number:
            raise UserError(f"{path} has timeframe {entry.tf_counter} where {number} is due: scoring needs no gaps")
        yield in_terms_of_truth(truth, number, clusters, entry.reconstruction)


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


def _figure(value: float, form: str = ".2%") -> str:
    return format(value, form) if math.isfinite(value) else "n/a"
