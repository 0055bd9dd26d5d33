"""Checks TPC tracks on samples from Pythia 8 and Geant4, with their own scorer, against O2's scores.

FOLDER holds reference/barrel/{pp,pbpb}, reference/ccdb and tools/barrel/score_barrel.py. Each further SAMPLE is a
folder like those two. Without an o2_scores.json, it is held to what O2 gives for pp or Pb-Pb, but for the resolution
of q/pT, which depends on the field.
"""

import json
import math
import runpy
import tempfile
from collections.abc import Callable
from pathlib import Path

import click
from check_barrel_reference import reconstruct

Bounds = Callable[[float], tuple[float, float]]  # from O2's figure

MOMENTUM = "TPC q/pT resolution, %"
BOUNDS: dict[str, Bounds] = {
    **{
        f"TPC {name}, %": lambda o2: (o2 - 0.5, 100)
        for name in ("efficiency", "efficiency pT<0.2", "efficiency secondaries", "clusters attached")
    },
    **{f"TPC {name}, %": lambda o2: (0, 0.7 * o2) for name in ("clones", "fakes")},
    **{name: lambda o2: (0, 1.05 * o2) for name in (MOMENTUM, "TPC dE/dx resolution, %")},
    "TPC q/pT pull width": lambda _: (0.9, 1.1),
}


def o2_scores_for(sample: Path, barrel: Path) -> dict[str, float]:
    if (own := sample / "o2_scores.json").exists():
        return dict(json.loads(own.read_text()))
    beams = json.loads((sample / "sample.json").read_text())["beam_type"].lower()
    return o2_scores_for(barrel / beams, barrel) | {MOMENTUM: math.inf}


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.argument("sample", nargs=-1, type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
def main(folder: Path, sample: tuple[Path, ...]) -> None:
    barrel, tool = folder / "reference/barrel", runpy.run_path(str(folder / "tools/barrel/score_barrel.py"))
    misses = []
    for each in barrel / "pp", barrel / "pbpb", *sample:
        with tempfile.TemporaryDirectory() as output:
            reconstruct(folder, each, "tpc-tracks", Path(output))
            scores, of_o2 = tool["score"](tool["Truth"](each), Path(output)), o2_scores_for(each, barrel)
        click.echo(f"{each.name:34}{'o2flow':>10}{'O2':>10}")
        for name, value in scores.items():
            low, high = BOUNDS[name](of_o2[name]) if name in BOUNDS else (-math.inf, math.inf)
            verdict = f"  must be {low:.2f} to {high:.2f}" if name in BOUNDS and not low <= value <= high else ""
            click.echo(f"{name:34}{tool['shown'](value)}{tool['shown'](of_o2.get(name))}{verdict}")
            misses += [f"{each.name}: {name}"] if verdict else []
        misses += [f"{each.name}: no {name}" for name in BOUNDS.keys() - scores.keys()]
    if misses:
        raise click.ClickException(f"out of bounds: {'; '.join(misses)}")


if __name__ == "__main__":
    main()
