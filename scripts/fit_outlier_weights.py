"""Fits the weights of configs/its_outliers.toml to samples with truth, and compares them with the shipped ones.

The fit maximises the likelihood of the truth under the odds that the tracker's own kernel gives each cluster of each
track. By default it simulates pp and Pb-Pb in several fields. That simulation has no delta electrons, and a particle
that decays in it leaves no daughter, so its wrong hits are those of chance alone. Samples from a full simulation
(--sample) tell more. Every second readout frame is held out for the comparison.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from o2flow.compute.cpu import CpuBackend
from o2flow.compute.headers import record
from o2flow.compute.memory import Array, Count
from o2flow.configs.loader import load_config
from o2flow.devices.its.conditions import ConditionsReader
from o2flow.its.files.cluster_file import CLUSTER_FILE_NAME, ClusterFile
from o2flow.its.records import Clusters, Conditions
from o2flow.its.settings import make_settings
from o2flow.its.tracker import Tracker
from o2flow.simulation.sample import SimulationOptions, simulate
from o2flow.simulation.scoring import match_timeframe
from o2flow.simulation.truth import TRUTH_FILE_NAME, Truth, read_truth

SIMULATED = {
    "pp 5 kG": SimulationOptions("pp", events=3000, bz=-5),
    "pp 2 kG": SimulationOptions("pp", events=3000, bz=2),
    "pp noisy, 5% dead": SimulationOptions("pp", events=3000, bz=5, noise=1e-6, dead_chips=0.05),
    "Pb-Pb 5 kG": SimulationOptions("PbPb", events=40, bz=5),
    "Pb-Pb 2 kG": SimulationOptions("PbPb", events=40, bz=-2),
}
CONFIG = load_config("its_outliers")
SHIPPED = CONFIG["weights"] | CONFIG["competitors"] | CONFIG["thresholds"]
NEVER = dict.fromkeys(CONFIG["thresholds"], np.inf)
PRIOR_SIGMA = 5.0  # Of each weight about 0. It holds one of which a sample says nothing.
STEP = 0.02  # Of the derivatives. It is large, since the kernel's exponential is good to 2e-5 only.
MOST_ROUNDS, SETTLED = 50, 0.01  # The second is a gain in the logarithm of the likelihood.
CUT_FACTORS, SIGNIFICANT = (0.5, 0.7, 1.4, 2.0), 2.0  # A competitor's cut moves for such a gain: two sigma.

Weights = Mapping[str, float]
Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Sample:
    name: str
    beam_type: str
    conditions: Conditions
    timeframes: list[Clusters]
    truth: Truth

    def tracker(self, backend: CpuBackend, weights: Weights) -> Tracker:
        tracker = Tracker(backend, replace(make_settings("async", self.beam_type, {}), outlier_weights=weights))
        tracker.set_conditions(self.conditions)
        return tracker


class FoundHits:
    """The clusters on the tracks of a timeframe's even frames, as the outlier kernel is given them."""

    def __init__(self, sample: Sample, number: int, threads: int) -> None:
        self._backend = CpuBackend(threads)
        kernels = self._backend.kernels("its")
        self._kernel, kernels.drop_outliers = kernels.drop_outliers, self._keep_launch  # type: ignore[attr-defined]
        if sample.tracker(self._backend, SHIPPED).run(sample.timeframes[number])[1].slices > 1:
            raise click.ClickException(f"timeframe {number} of {sample.name} is too large to be tracked in one slice")
        count, found, *self._inputs, _, _, self._list, self._listed, self._tally = self._launch
        download, is_own = self._backend.download, sample.truth["cluster_tf"] == number
        frames, particles = sample.truth["cluster_rof"][is_own], sample.truth["cluster_particle"][is_own]
        chosen = np.flatnonzero(frames[download(found["keys"])[: download(count.value)[0]]] % 2 == 0)
        tracks, clusters = (
            download(found["tracks"])[chosen],
            download(found["clusters"]).reshape(count.limit, -1)[chosen],
        )
        self._found = found | {"tracks": self._backend.lend(tracks), "clusters": self._backend.lend(clusters)}
        self._has_cluster = clusters >= 0
        self.is_wrong = wrong_hits(np.where(clusters >= 0, particles[clusters], -1), clusters >= 0)[clusters >= 0]

    def _keep_launch(self, count: Count, is_second_round: int, *arguments: Any) -> None:
        if not is_second_round:
            self._launch = [self._copy(argument) for argument in (count, *arguments)]

    def _copy(self, value: Any) -> Any:
        """One that outlasts the tracker's pool."""
        if isinstance(value, Array):
            return self._backend.lend(self._backend.download(value))
        if isinstance(value, Count):
            return Count(self._copy(value.value), value.limit)
        members = value._asdict() if isinstance(value, tuple) else value  # type: ignore[attr-defined]
        return {name: self._copy(one) for name, one in members.items()} if isinstance(members, dict) else value

    def log_odds(self, weights: Weights) -> Floats:
        odds = np.ones(self._has_cluster.shape, np.float32)
        judging = record("its::OutlierWeights", {**weights, **NEVER}), self._backend.stand_in(odds)
        self._kernel(len(odds), 0, self._found, *self._inputs, *judging, self._list, self._listed, self._tally)
        return np.log(odds[self._has_cluster], dtype=np.float64)


def wrong_hits(particles: NDArray[Any], has_cluster: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """By [track, layer]: all but those of a particle that has made most of the track's clusters."""
    alike = (particles[:, :, None] == particles[:, None, :]).sum(axis=2)
    return np.asarray(has_cluster & ((particles < 0) | (2 * alike <= has_cluster.sum(axis=1, keepdims=True))))


class Fit:
    """Fisher scoring. Its parameters are the weights, but for pion_prior, which must stay positive: its logarithm."""

    def __init__(self, hits: list[FoundHits]) -> None:
        self._hits, self.is_wrong = hits, np.concatenate([one.is_wrong for one in hits])
        self._cuts, self._parameters = dict(CONFIG["competitors"]), np.zeros(len(CONFIG["weights"]))
        if not self.is_wrong.any():
            raise click.ClickException("no track of these samples has a wrong hit: take larger ones")
        self._parameters[list(CONFIG["weights"]).index("constant")] = np.log(self.is_wrong.mean())

    def run(self) -> tuple[Weights, Weights]:
        """The weights, and the errors of those that have one."""
        self._fit_weights()
        for name, value in CONFIG["competitors"].items():
            gains = {value * factor: self._gain(name, value * factor) for factor in CUT_FACTORS}
            if max(gains.values()) > SIGNIFICANT:
                self._cuts[name] = max(gains, key=lambda cut: gains[cut])
        errors = dict(zip(CONFIG["weights"], np.sqrt(np.diag(self._fit_weights())).tolist(), strict=True))
        weights = self._weights(self._parameters)
        return weights, errors | {"pion_prior": errors["pion_prior"] * weights["pion_prior"]}

    def log_likelihood(self, weights: Weights) -> float:
        return -float(np.logaddexp(0, np.where(self.is_wrong, -1, 1) * self._log_odds(weights)).sum())

    def _gain(self, name: str, value: float) -> float:
        weights = self._weights(self._parameters)
        return self.log_likelihood(weights | {name: value}) - self.log_likelihood(weights)

    def _weights(self, parameters: Floats) -> dict[str, float]:
        weights = dict(zip(CONFIG["weights"], parameters.tolist(), strict=True))
        return {**SHIPPED, **weights, "pion_prior": float(np.exp(weights["pion_prior"])), **self._cuts}

    def _log_odds(self, weights: Weights) -> Floats:
        return np.concatenate([one.log_odds(weights) for one in self._hits])

    def _log_posterior(self, parameters: Floats) -> float:
        return self.log_likelihood(self._weights(parameters)) - float(parameters @ parameters) / (2 * PRIOR_SIGMA**2)

    def _fit_weights(self) -> Floats:
        """Returns the parameters' covariance."""
        unit = np.eye(len(self._parameters))
        for _ in range(MOST_ROUNDS):
            here, log_odds = self._parameters, self._log_odds(self._weights(self._parameters))
            slopes = np.array([self._log_odds(self._weights(here + STEP * one)) - log_odds for one in unit]) / STEP
            chance = 1 / (1 + np.exp(-log_odds))
            covariance = np.linalg.inv((slopes * chance * (1 - chance)) @ slopes.T + unit / PRIOR_SIGMA**2)
            step = covariance @ (slopes @ (self.is_wrong - chance) - here / PRIOR_SIGMA**2)
            least = self._log_posterior(here) + SETTLED
            shorter_steps = (here + step / 2**halvings for halvings in range(10))
            self._parameters = next((one for one in shorter_steps if self._log_posterior(one) > least), here)
            if self._parameters is here:
                return np.asarray(covariance)
        raise click.ClickException(f"the fit has not settled in {MOST_ROUNDS} rounds")


def simulated_samples(size: float, seed: int) -> Iterator[Sample]:
    for number, (name, options) in enumerate(SIMULATED.items()):
        events = max(round(size * options.events), 1)
        sample = simulate(replace(options, events=events, seed=len(SIMULATED) * seed + number))
        clusters = [timeframe.clusters for timeframe in sample.timeframes]  # type: ignore[union-attr]
        yield Sample(name, options.beam_type, sample.conditions, clusters, sample.truth)


def read_sample(beam_type: str, folder: Path, conditions: Path) -> Sample:
    with ClusterFile(folder / CLUSTER_FILE_NAME) as file:
        clusters = [file.read(entry) for entry in range(len(file))]
    parsed = ConditionsReader(f"file://{conditions}").at()
    return Sample(folder.name, beam_type, parsed, clusters, read_truth(folder / TRUTH_FILE_NAME))


def rates(sample: Sample, weights: Weights, threads: int) -> str:
    """In the odd frames, which the fit has not seen."""
    tracker, counts = sample.tracker(CpuBackend(threads), weights), np.zeros(5, int)
    truth = sample.truth
    is_held_out = truth["event_rof"][truth["particle_event"]] % 2 == 1
    for number, timeframe in enumerate(sample.timeframes):
        result = tracker.run(timeframe)[0]
        particles, long = match_timeframe(truth, number, result)
        is_odd, is_complete = result.tracks["frame"] % 2 == 1, (result.track_clusters >= 0).all(axis=1)
        particles, complete, long = particles[is_odd], particles[is_odd & is_complete], long[is_held_out[long]]
        found = np.isin(long, particles).sum(), np.isin(long, complete).sum()
        counts += *found, (particles < 0).sum(), len(long), len(particles)
    shares = 100 * counts[:3] / np.maximum(counts[[3, 3, 4]], 1)
    return "".join(f"{share:11.2f}%" for share in shares) + f"{counts[4]:10}"


def as_toml(weights: Weights) -> str:
    """The shipped file's tables and comments, with these values."""
    tables = files("o2flow.configs").joinpath("its_outliers.toml").read_text(encoding="utf-8").partition("\n\n")[2]
    return re.sub(r"^(\w+) = \S+", lambda line: f"{line[1]} = {round(weights[line[1]], 4)}", tables, flags=re.M)


_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command(help=__doc__)
@click.option(
    "--sample",
    "folders",
    type=(click.Choice(["pp", "PbPb"]), _FOLDER, _FOLDER),
    multiple=True,
    help="Instead of simulating: a beam type, a folder with clusters and truth, and one with their conditions.",
)
@click.option("--size", type=click.FloatRange(0, min_open=True), help="Scales the simulated samples.  [default: 1]")
@click.option("--seed", type=click.IntRange(0), help="Of the simulated samples.  [default: 0]")
@click.option("--threads", type=click.IntRange(1), default=1, show_default=True)
@click.option("--output", type=click.Path(dir_okay=False, path_type=Path), help="Writes the weights to this file.")
def main(
    folders: list[tuple[str, Path, Path]], size: float | None, seed: int | None, threads: int, output: Path | None
) -> None:
    if folders and (size, seed) != (None, None):
        raise click.UsageError("--size and --seed do not go with --sample")
    samples = [read_sample(*one) for one in folders] or list(simulated_samples(size or 1, seed or 0))
    fit = Fit([FoundHits(one, number, threads) for one in samples for number in range(len(one.timeframes))])
    weights, errors = fit.run()
    click.echo(f"{fit.is_wrong.sum()} of {len(fit.is_wrong)} hits are wrong\n\n{'':22}{'shipped':>9}{'fitted':>9}")
    for name in CONFIG["weights"] | CONFIG["competitors"]:
        error = f" ± {errors[name]:.2f}" if name in errors else ""
        click.echo(f"{name:22}{SHIPPED[name]:9.3g}{weights[name]:9.3g}{error}")
    click.echo(f"{'ln likelihood':22}{fit.log_likelihood(SHIPPED):9.0f}{fit.log_likelihood(weights):9.0f}\n")
    click.echo(f"{'held out':22}{'weights':9}{'efficiency':>12}{'all layers':>12}{'fake rate':>12}{'tracks':>10}")
    for sample in samples:
        for name, chosen in {"none": SHIPPED | NEVER, "shipped": SHIPPED, "fitted": weights}.items():
            click.echo(f"{sample.name:22}{name:9}{rates(sample, chosen, threads)}")
    if output:
        output.write_text(as_toml(weights), encoding="utf-8")


if __name__ == "__main__":
    main()
