"""Scores the default keys on simulated samples of other fields, beams and defects, and prints Markdown tables.

FOLDER holds tools/score_its.py, and O2's programs in tools/o2.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import click
import numpy as np

from o2flow.compute.cpu import CpuBackend
from o2flow.its.settings import make_settings
from o2flow.its.tracker import Tracker
from o2flow.simulation.sample import Sample, SimulationOptions, simulate
from o2flow.simulation.scoring import Score, score_tracks

EVENTS = {"pp": 1400, "PbPb": 20}
VARIATIONS = {"+5 kG": {"bz": 5}, "+2 kG": {"bz": 2}, "beam 500 µm off": {"beam_x": 0.03, "beam_y": -0.04}}
SYSTEMATICS = {f"ITSCATrackerParam.sysErr{axis}2[{layer}]": "4e-6" for axis in "YZ" for layer in range(7)}


def tracker_for(sample: Sample, beam_type: str, keys: dict[str, str]) -> Tracker:
    tracker = Tracker(CpuBackend(), make_settings("async", beam_type, keys))
    tracker.set_conditions(sample.conditions)
    return tracker


def score(beam_type: str, keys: dict[str, str], **options: float) -> tuple[Sample, Score]:
    sample = simulate(SimulationOptions(beam_type=beam_type, events=EVENTS[beam_type], seed=5, **options))
    result, _ = tracker_for(sample, beam_type, keys).run(sample.timeframes[0].clusters)
    return sample, score_tracks(sample.truth, [result])


def scores_of_o2(tools: Path, sample: Sample, beam_type: str) -> list[dict[str, float]]:
    """Of 2025 and of 2024, on the space points that o2flow decodes."""
    clusters = sample.timeframes[0].clusters
    points = tracker_for(sample, beam_type, {}).space_points(clusters)
    x, y, cos, sin = points["x"], points["y"], np.cos(points["alpha"]), np.sin(points["alpha"])
    columns = {name: points[name] for name in ("layer", "x", "y", "z", "alpha")} | {
        **{"tf": np.zeros(len(points), int), "rof": points["frame"], "n_rofs": [len(clusters.frames)]},
        **{"xTF": x * cos + y * sin, "yTF": y * cos - x * sin, "zTF": points["z"], "bz": sample.conditions.bz},
        **{"sigmaY2": points["variance_y"], "sigmaZ2": points["variance_z"]},
    }
    with tempfile.TemporaryDirectory() as scratch:
        np.savez(Path(scratch, "points.npz"), **columns)
        np.savez(Path(scratch, "truth.npz"), **sample.truth)
        options = [Path(scratch, "points.npz"), "--beam-type", beam_type, "--write-scores", scratch]
        subprocess.run([sys.executable, tools / "o2/its.py", *options], check=True)
        scores = json.loads(Path(scratch, "o2_scores.json").read_text())["async"]
    return [scores["O2 2025*"], scores["O2 2024"]]


def print_variations(tools: Path) -> None:
    click.echo("| Sample | Good tracks | Efficiency, % | Fake rate, % | q/pT pull width |\n|---|---|---|---|---|")
    for beam_type in EVENTS:
        for name, options in VARIATIONS.items():
            sample, ours = score(beam_type, {}, **options)
            o2 = scores_of_o2(tools, sample, beam_type)
            figures = {
                "good tracks": (ours.good_tracks, ",.0f"),
                "efficiency": (100 * ours.efficiency, ".2f"),
                "fakes": (100 * ours.fake_rate, ".2f"),
                "q/pT pull width": (ours.q2pt_pull_width, ".2f"),
            }
            cells = (
                " / ".join(format(value, style) for value in (own, *(column[figure] for column in o2)))
                for figure, (own, style) in figures.items()
            )
            click.echo(f"| {beam_type}, {name} | {' | '.join(cells)} |")


def print_defects() -> None:
    late = {f"ITS{part}Param.deltaRof": "1" for part in ("CATracker", "Vertexer")}
    rows = {
        "no defect": ({}, {}, "efficiency"),
        "chips misaligned by 20 µm, `sysErrY2` and `sysErrZ2` at 4e-6": (
            SYSTEMATICS,
            {"misalignment": 20},
            "efficiency",
        ),
        "2% of the chips dead: particles that lose one layer": ({}, {"dead_chips": 0.02}, "one_layer_lost_efficiency"),
        "3% of the clusters late, `deltaRof=1`: particles in two frames, with every layer": (
            late,
            {"late_clusters": 0.03},
            "two_frame_efficiency",
        ),
    }
    click.echo(f"\n| Efficiency, % | {' | '.join(EVENTS)} |\n|---|---|---|")
    for name, (keys, options, figure) in rows.items():
        cells = (f"{100 * getattr(score(beam_type, keys, **options)[1], figure):.1f}" for beam_type in EVENTS)
        click.echo(f"| {name} | {' | '.join(cells)} |")


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
def main(folder: Path) -> None:
    print_variations(folder / "tools")
    print_defects()


if __name__ == "__main__":
    main()
