"""Scores ITS tracks against pT and beside O2, and renews the tables and figure of docs/method/physics.md.

FOLDER holds reference/its/{pp,pbpb} with their o2_scores.json, reference/ccdb and tools/score_its.py.
"""

import importlib
import itertools
import json
import math
import re
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import click
import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from tables import markdown

CHECKOUT = Path(__file__).resolve().parent.parent
EDGES = (0.1, 0.15, 0.2, 0.3, 0.5, 1, 2, 5)  # GeV/c
BINS = list(itertools.pairwise(EDGES))
MIN_TRACKS_FOR_WIDTH = 30
SYSTEMS = {"pp": "pp", "pbpb": "Pb-Pb"}
MODES = ("async", "sync")
O2_VERSIONS = ("O2 2025*", "O2 2024")
# By the scorer's name: the heading, and the decimals.
FIGURES = {
    "efficiency": ("Efficiency, %", 1),
    "fakes": ("Fake rate, %", 1),
    "pT resolution": ("pT resolution, %", 2),
    "q/pT pull width": ("q/pT pull width", 2),
}
RECORDED_FIGURES = {
    "good tracks": ("Good tracks", 0),
    "efficiency": FIGURES["efficiency"],
    "efficiency pT<0.2": ("The same below 0.2 GeV/c", 1),
    "efficiency pT>0.5": ("The same above 0.5 GeV/c", 1),
    "efficiency, all 7 attached": ("The same with all 7 clusters", 1),
    **FIGURES,
    "vertex efficiency": ("Vertex efficiency, %", 1),
}
STYLES: dict[str, dict[str, Any]] = {
    "async": {"color": "#0b62b4", "marker": "o", "zorder": 3},
    "sync": {"color": "#d9700a", "marker": "s", "linestyle": "--"},
}

Columns = dict[str, Any]
Scores = dict[str, float]


@dataclass(frozen=True)
class Result:
    """On one sample, in one mode."""

    whole: Scores
    bins: list[Scores]
    of_o2: list[Scores]


Results = dict[tuple[str, str], Result]  # by sample and mode


def load(script: Path) -> ModuleType:
    sys.path.append(str(script.parent))
    return importlib.import_module(script.stem)


def score_bin(scorer: ModuleType, truth: Columns, tracks: Columns, low: float, high: float) -> Scores:
    """The scorer has no bins, so it is shown only the primaries or the tracks of one."""
    # It takes resolutions from 0.5 to 2 GeV/c. They are relative, so the bin may be moved there by a change of units.
    unit = math.sqrt(low * high)
    pt = truth["particle_pt"]
    primaries = {"particle_primary": truth["particle_primary"] & (pt > low) & (pt <= high), "particle_pt": pt / unit}
    fits = {"q2pt": tracks["q2pt"] * unit, "q2pt_variance": tracks["q2pt_variance"] * unit**2}
    by_true_pt: Scores = scorer.score(truth | primaries, tracks | fits)
    particles = primaries["particle_primary"] & (truth["particle_charge"] != 0) & truth["has_all_layers"]
    if not particles.sum() * by_true_pt["efficiency, all 7 attached"] / 100 >= MIN_TRACKS_FOR_WIDTH:
        by_true_pt |= {"pT resolution": math.nan, "q/pT pull width": math.nan}
    inside = (np.abs(tracks["q2pt"]) < 1 / low) & (np.abs(tracks["q2pt"]) >= 1 / high)
    chosen = {name: values if name.startswith("vertex_") else values[inside] for name, values in tracks.items()}
    return by_true_pt | {"fakes": scorer.score(truth, chosen)["fakes"], "tracks": int(inside.sum())}


def measure(folder: Path, scratch: Path) -> Results:
    scorer, checks = load(folder / "tools/score_its.py"), load(CHECKOUT / "scripts/check_reference.py")
    reference, path = folder / "reference", scratch / "tracks.root"
    results: Results = {}
    for name in SYSTEMS:
        sample = reference / "its" / name
        truth, recorded = dict(np.load(sample / "truth.npz")), json.loads((sample / "o2_scores.json").read_text())
        truth["has_all_layers"] = scorer.longest_runs(truth) == scorer.LAYERS
        for mode in MODES:
            checks.run_pipe(reference, name, mode, "cpu", path)
            tracks = scorer.read_tracks(path)
            bins = [score_bin(scorer, truth, tracks, low, high) for low, high in BINS]
            of_o2 = [recorded[mode][version] for version in O2_VERSIONS]
            results[name, mode] = Result(scorer.score(truth, tracks), bins, of_o2)
    return results


def cell(scores: list[Scores], figure: str, decimals: int) -> str:
    return " / ".join("–" if math.isnan(each[figure]) else f"{each[figure]:,.{decimals}f}" for each in scores)


def tables(results: Results) -> dict[str, str]:
    """By their markers."""
    by_marker = {}
    for name in SYSTEMS:
        modes = [results[name, mode] for mode in MODES]
        beside_o2 = [
            [heading, *(cell([each.whole, *each.of_o2], figure, decimals) for each in modes)]
            for figure, (heading, decimals) in RECORDED_FIGURES.items()
        ]
        by_marker[f"{name} beside O2"] = markdown([SYSTEMS[name], *MODES], beside_o2)
        columns = {"tracks": ("Tracks", 0)} | FIGURES
        by_pt = [
            [f"{low:g}–{high:g}", *(cell(scores, figure, decimals) for figure, (_, decimals) in columns.items())]
            for (low, high), *scores in zip(BINS, *(each.bins for each in modes), strict=True)
        ]
        headings = [f"{SYSTEMS[name]}: pT, GeV/c", *(heading for heading, _ in columns.values())]
        by_marker[f"{name} against pT"] = markdown(headings, by_pt)
    return by_marker


def draw(results: Results, path: Path) -> None:
    centres = [math.sqrt(low * high) for low, high in BINS]
    # Text stays text, and a rerun with the same figures gives the same bytes.
    with rc_context(
        {"svg.fonttype": "none", "svg.hashsalt": "o2flow", "font.size": 9, "font.sans-serif": "DejaVu Sans"}
    ):
        canvas = Figure(figsize=(9, 5), layout="constrained")
        grid = canvas.subplots(len(SYSTEMS), 3, sharex=True)
        for (name, system), row in zip(SYSTEMS.items(), grid, strict=True):
            for figure, axes in zip(list(FIGURES)[:3], row, strict=True):
                for mode in MODES:
                    values = [each[figure] for each in results[name, mode].bins]
                    axes.semilogx(centres, values, label=mode, markersize=4, linewidth=1.2, **STYLES[mode])
                axes.set_title(f"{system}: {FIGURES[figure][0]}", loc="left", fontsize=10)
                axes.set_xticks([0.1, 0.2, 0.5, 1, 2, 5], ["0.1", "0.2", "0.5", "1", "2", "5"])
                axes.minorticks_off()
                axes.grid(color="#e6e6e6")
                axes.spines[["top", "right"]].set_visible(False)
                top = 101 if figure == "efficiency" else 1.1 * axes.dataLim.y1
                axes.set_ylim(None if figure == "efficiency" else 0, top)
        for axes in grid[-1]:
            axes.set_xlabel("pT, GeV/c")
        canvas.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
        canvas.savefig(path, metadata={"Date": None, "Creator": None})


def with_table(text: str, marker: str, content: str) -> str:
    start, end = f"<!-- table: {marker} -->", "<!-- end of table -->"
    text, count = re.subn(f"{start}.*?{end}", lambda _: f"{start}\n\n{content}\n\n{end}", text, flags=re.DOTALL)
    if count != 1:
        raise click.ClickException(f"the page must have one {start}, followed by {end}")
    return text


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.option(
    "--page",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    default=CHECKOUT / "docs/method/physics.md",
    help="The page whose tables are replaced. The figure goes beside it, as .svg.",
)
def main(folder: Path, page: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        results = measure(folder, Path(scratch))
    text = page.read_text(encoding="utf-8")
    for marker, content in tables(results).items():
        click.echo(f"{content}\n")
        text = with_table(text, marker, content)
    draw(results, page.with_suffix(".svg"))
    page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
