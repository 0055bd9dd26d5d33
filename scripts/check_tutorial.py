"""Runs the examples of docs/tutorial/physics.md, and holds their results to the simulated truth and to each other.

PREFIX is an environment with ROOT, as for check_root.py. Without it, the part in RDataFrame is left out.
"""

import contextlib
import re
import runpy
import shlex
import shutil
import tempfile
from pathlib import Path
from typing import Any

import click
import matplotlib
import numpy as np
import uproot
from check_docs import CHECKOUT, TUTORIAL
from example_runner import EXAMPLE, check_example, run_shell

K0S, K0S_MASS = 310, 0.497611


def require(what: str, value: float, least: float, most: float) -> None:
    click.echo(f"{what}: {value:.4g}")
    if not least <= value <= most:
        raise click.ClickException(f"that is not between {least:g} and {most:g}")


def run_page(prefix: Path | None) -> dict[str, Any]:
    variables: dict[str, Any] = {}
    for mark, language, code in EXAMPLE.findall(TUTORIAL.read_text(encoding="utf-8")):
        if language == "python" and len(re.findall(r"^.+", code, re.MULTILINE)) > 10:
            raise click.ClickException("an example in Python has more than ten lines")
        if not code.startswith("root "):
            check_example(mark, language, code, variables, CHECKOUT)
        elif prefix:
            programs, system = (shlex.quote(str(next(prefix.glob(each)))) for each in ("bin", "*-conda-*/sysroot"))
            run_shell(f'export CONDA_BUILD_SYSROOT={system} PATH={programs}:"$PATH"\n{code}')
    return variables


def primaries(truth: Any) -> dict[str, np.ndarray]:
    """Whether they have left clusters or not."""
    names = ("pdg", "charge", "tgl", "primary")
    columns = {name: np.append(truth[f"particle_{name}"], truth[f"unseen_{name}"]) for name in names}
    chosen = columns["primary"] & (np.abs(np.arcsinh(columns["tgl"])) < 1)
    return {name: values[chosen] for name, values in columns.items()}


def check_physics(masses: np.ndarray, densities: np.ndarray, found: int) -> None:
    peak = runpy.run_path(str(CHECKOUT / "examples/k0s_peak.py"))["fit_peak"](masses)
    with np.load("pp/truth.npz") as truth:
        born, events = primaries(truth), len(truth["event_z"])
    true_density, plateau = np.count_nonzero(born["charge"]) / 2 / events, densities[5:15]
    click.echo(f"K0S: {peak}. dN/dη: {plateau.mean():.2f}, and {true_density:.2f} in truth.")
    require("The peak's distance from the K0S mass, in MeV", 1e3 * (peak.mass - K0S_MASS), -4, 4)
    require("Its width, in MeV", 1e3 * peak.width, 9, 19)
    require("Its K0S, over those born within |η| < 1", peak.count / np.count_nonzero(born["pdg"] == K0S), 0.2, 0.45)
    require("Its share of the histogram", peak.count / masses.sum(), 0.75, 1.05)
    require("The share of the collisions that is found", found / events, 0.9, 0.96)
    require("dN/dη within |η| < 1, over the true one", plateau.mean() / true_density, 0.93, 1.02)
    require("The same for each simulated collision", plateau.mean() / true_density * found / events, 0.87, 0.94)
    require("The largest deviation of a bin there", np.abs(plateau / plateau.mean() - 1).max(), 0, 0.09)
    require("dN/dη beyond |η| = 1.8, over the true one", densities[[0, -1]].mean() / true_density, 0, 0.1)


@click.command(help=__doc__)
@click.argument("prefix", required=False, type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.option("--keep", type=click.Path(exists=True, resolve_path=True), metavar="DIR", help="Copy the pictures there.")
def main(prefix: Path | None, keep: str | None) -> None:
    matplotlib.use("agg")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        Path("examples").symlink_to(CHECKOUT / "examples")
        variables = run_page(prefix)
        drawn = [np.array([bar.get_height() for bar in variables[name].patches]) for name in ("left", "right")]
        check_physics(*drawn, len(variables["collisions"]))
        if prefix:
            with uproot.open("rdataframe.root") as file:
                masses, densities = file["mass"].values(), file["eta"].values()
            # One that lies on a bin's edge may be rounded to either side.
            require("V0s that RDataFrame bins otherwise", np.abs(masses - drawn[0]).sum(), 0, 2)
            require("The largest difference of its dN/dη", np.abs(densities - drawn[1]).max(), 0, 0.01)
        for picture in Path().glob("*.png") if keep else ():
            shutil.copy(picture, str(keep))


if __name__ == "__main__":
    main()
