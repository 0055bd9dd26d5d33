"""Checks primary vertices, DCAs, V0s and AO2D.root on samples from Pythia 8 and Geant4, with their own tools.

FOLDER holds reference/{barrel,its}/{pp,pbpb}, reference/ccdb, tools/check_aod.py and tools/barrel/score_barrel.py.
Each further SAMPLE is a folder of pp collisions like reference/barrel/pp, and is held to the same figures.
"""

import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import click
import numpy as np

from o2flow.barrel.records import AssociationFlag

PULLS = (0.85, 1.2)
# The pulls of the Pb-Pb sample's seven vertices say nothing.
BOUNDS_OF_ALL = {
    "vertex efficiency, %": (98, 100),
    "split or false vertices, %": (0, 2),
    "primaries with a wrong collision, %": (0, 1),
    "primaries without a collision, %": (0, 1),
    **{f"DCA {name} pull width": PULLS for name in ("xy", "z")},
}
BOUNDS_OF_PP = BOUNDS_OF_ALL | {f"vertex {axis} pull width": PULLS for axis in "xyz"}
LEAST_K0S = 250


def reconstruct(folder: Path, sample: Path, products: str, output: Path) -> None:
    command = ["o2flow", "reco", sample, "-o", output, "--write", products, "--gpu-device", "cpu", "--disable-mc"]
    run = subprocess.run(
        [*command, "--condition-backend", f"file://{folder}/reference/ccdb"], capture_output=True, text=True
    )
    if run.returncode:
        raise click.ClickException(f"o2flow reco failed:\n{run.stdout}{run.stderr}")


def scores_of(folder: Path, sample: Path, output: Path) -> dict[str, float]:
    """The scorer's, and with its labels those of the tracks' collisions."""
    tool = runpy.run_path(str(folder / "tools/barrel/score_barrel.py"))
    truth = tool["Truth"](sample)
    scores, tracks = tool["score"](truth, output), tool["read"](output / "o2trac_its.root", "o2sim")
    particle, vertex = tool["label_its"](truth, tracks)[0], tracks["ITSTrack_collision"]
    is_primary = (particle >= 0) & truth.primary[particle]
    is_wrong = (vertex >= 0) & (tool["label_vertices"](truth, tracks)[vertex] != truth.collision[particle])
    is_ambiguous = tracks["ITSTrack_collisionFlags"] & AssociationFlag.AMBIGUOUS != 0
    for name, branch, diagonal in ("xy", "dcaXY", 0), ("z", "dcaZ", 2):
        pulls = tracks[f"ITSTrack_{branch}"] / np.sqrt(tracks[f"ITSTrack_dcaCov{diagonal}"])
        scores[f"DCA {name} pull width"] = tool["width"](pulls[is_primary & (vertex >= 0)])
    return scores | {
        "split or false vertices, %": scores["split vertices, %"] + scores["fake vertices, %"],
        "primaries with a wrong collision, %": 100 * is_wrong[is_primary].mean(),
        "primaries without a collision, %": 100 * (vertex < 0)[is_primary].mean(),
        "ambiguous primaries, %": 100 * is_ambiguous[is_primary].mean(),
    }


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.argument("sample", nargs=-1, type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
def main(folder: Path, sample: tuple[Path, ...]) -> None:
    barrel, columns, misses = folder / "reference/barrel", {}, []
    with tempfile.TemporaryDirectory() as scratch:
        for number, each in enumerate((barrel / "pp", barrel / "pbpb", *sample)):
            reconstruct(folder, each, "its-tracks,vertices", output := Path(scratch, str(number)))
            columns[each.name] = scores = scores_of(folder, each, output)
            bounds = BOUNDS_OF_ALL if each == barrel / "pbpb" else BOUNDS_OF_PP
            misses += [
                f"{each.name}: {name}" for name, (low, high) in bounds.items() if not low <= scores[name] <= high
            ]
        click.echo(f"{'':38}" + "".join(f"{name:>12}" for name in columns))
        for name in scores:
            click.echo(f"{name:38}" + "".join(f"{column[name]:12.2f}" for column in columns.values()))
        for name, least in ("pp", LEAST_K0S), ("pbpb", 0):
            reconstruct(folder, folder / "reference/its" / name, "aod", output := Path(scratch, name))
            check = [folder / "tools/check_aod.py", output / "AO2D.root", "--bz", "-5", "--least-k0s", str(least)]
            if subprocess.run([sys.executable, *check]).returncode:
                misses.append(f"the AO2D.root of its/{name}")
    if misses:
        raise click.ClickException(f"out of bounds: {'; '.join(misses)}")


if __name__ == "__main__":
    main()
