"""The stage CHECK, which judges the files that the passes have written. It reads the same variables as the test."""

import itertools
import json
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from o2flow.errors import UserError
from o2flow.framework.log import log, start_driver_log
from o2flow.framework.processes.whole_files import write_whole
from o2flow.io.access import reading
from o2flow.io.junit import FAILED, SKIPPED, Case, to_junit
from o2flow.io.kinds import JUNIT
from o2flow.its.files.cluster_file import ClusterFile
from o2flow.its.files.track_file import read_tracks
from o2flow.ops.system_test import losses, stages, tpc_tracks, vertexing
from o2flow.ops.system_test.settings import Settings, read_settings
from o2flow.ops.system_test.stages import Pass
from o2flow.ops.system_test.verdicts import in_order, judged, same_timeframes
from o2flow.simulation.matching import in_terms_of_truth, with_clusters
from o2flow.simulation.scoring import Score, score_tracks, wilson_interval
from o2flow.simulation.truth import TRUTH_FILE_NAME, read_truth

# By beam type and mode: the lowest efficiency and the highest fake rate. docs/how-to/quality.md has the measured ones.
_BOUNDS = {
    ("PbPb", "sync"): (0.91, 0.03),
    ("PbPb", "async"): (0.97, 0.03),
    ("pp", "sync"): (0.91, 0.01),
    ("pp", "async"): (0.98, 0.01),
}
_SIGMAS = 4  # by which a count must miss its bound, so that a small sample does not fail by chance
_BY_CHANCE = ", which so few can miss by chance"
_PULL_WIDTHS, _PARTICLES_FOR_A_PULL = (0.8, 1.25), 1000
_HIGHEST_DUPLICATE_RATE = 0.01
_SHARE_OF_REPEATS, _STRAY_CLUSTERS = 0.1, 5  # by which the clusters may miss their number, since some merge

_read_truth = cache(read_truth)


def run_checks(settings: Settings) -> Iterator[Case]:
    for remembered in (_read_truth, _score):  # the files may have changed since an earlier call
        remembered.cache_clear()
    for this in stages.passes(settings):
        for name, check in _checks_of(settings, this):
            try:
                case = check(this)
            except UserError as error:
                case = judged(False, str(error))
            yield replace(case, group=this.name, name=f"{this.name}: {name}")


def _checks_of(settings: Settings, this: Pass) -> Iterator[tuple[str, Callable[[Pass], Case]]]:
    count = settings.sample.timeframes
    lowest_efficiency, highest_fake_rate = _BOUNDS[settings.sample.beam_type, this.mode]
    yield "every timeframe has arrived", partial(_all_arrived, count=count)
    if this.mode == "sync":
        yield "the CTFs are whole", partial(losses.whole_ctfs, count=count)
        yield "the CTFs give back the pass's ITS clusters", losses.stored_its_clusters
        if settings.has_tpc:
            yield "the CTFs give back the simulated TPC clusters, along their tracks", losses.stored_tpc_clusters
    else:
        yield "the ITS's clusters have the pixels of the simulated digits", losses.its_pixels
        if settings.has_tpc:
            yield "decoded TPC clusters equal the simulated ones", losses.tpc_clusters
    if settings.has_tpc and this is stages.NOGPU:
        yield "TPC efficiency", partial(tpc_tracks.efficiency, sigmas=_SIGMAS)
    elif settings.has_tpc:
        yield "the TPC's tracks equal the first pass's", tpc_tracks.as_in_the_first_pass
    yield "ITS clusters", _its_clusters
    yield "efficiency", partial(_efficiency, lowest=lowest_efficiency)
    yield "fake rate", partial(_fake_rate, highest=highest_fake_rate)
    yield "no particle has a second track", _duplicates
    yield "momentum", _momentum
    if this.mode == "async":
        yield "primary vertices", partial(vertexing.collisions_found, sigmas=_SIGMAS)
        yield "the AO2D has every collision and track", vertexing.whole_aod
    if this.on_gpu and this.mode == "async":
        yield "the GPU's AO2D equals the CPU's", _same_aod
    if this.on_gpu:
        yield "the GPU's ITS clusters equal the CPU's", _same_clusters
        yield "the GPU's tracks equal the CPU's", _same_tracks


def _all_arrived(this: Pass, count: int) -> Case:
    with reading(this.report):
        accounts = json.loads(Path(this.report).read_bytes())["timeframes_by_last_device"]
    for device, account in accounts.items():
        if account["written"] != count:
            return judged(False, f"{device} has taken {account['written']} of {count} timeframes")
    counters = []
    for entry in read_tracks(this.tracks):
        if entry.annotations.is_dropped:
            return judged(False, f"the tracker has dropped timeframe {entry.tf_counter}")
        counters.append(entry.tf_counter)
    return in_order(this.tracks, counters, count)


def _its_clusters(this: Pass) -> Case:
    """The synchronous pass keeps the repeats, and the asynchronous one squashes them."""
    truth = _read_truth(Path(TRUTH_FILE_NAME))
    particle, chip = truth["cluster_particle"], truth["cluster_chip"]
    hits = np.sort((particle.astype(np.int64) << 16 | chip)[particle >= 0])
    repeats = int(np.count_nonzero(hits[1:] == hits[:-1]))
    with ClusterFile(Path(this.its_clusters)) as file:
        made = sum(len(file.read(entry).compact) for entry in range(len(file)))
    due = len(particle) - (repeats if this.mode == "async" else 0)
    message = f"{made:,}, where the sample has {len(particle):,} with {repeats:,} repeats"
    return judged(abs(made - due) <= _SHARE_OF_REPEATS * repeats + _STRAY_CLUSTERS, message, itsclusters=made)


@cache
def _score(this: Pass) -> Score:
    truth = _read_truth(Path(TRUTH_FILE_NAME))
    entries = enumerate(with_clusters(truth, Path(this.tracks), Path(this.its_clusters)))
    results = (
        in_terms_of_truth(truth, number, clusters, entry.reconstruction) for number, (entry, clusters) in entries
    )
    return score_tracks(truth, results)


def _efficiency(this: Pass, lowest: float) -> Case:
    score = _score(this)
    if not (particles := score.long_particles):
        return judged(False, "no particle could have been found: raise NEvents")
    _, at_best = wilson_interval(round(score.efficiency * particles), particles, _SIGMAS)
    message = f"{score.efficiency:.2%} of {particles:,} particles; the bound is {lowest:.0%}"
    message += _BY_CHANCE if score.efficiency < lowest <= at_best else ""
    return judged(at_best >= lowest, message, itsefficiency=score.efficiency)


def _fake_rate(this: Pass, highest: float) -> Case:
    score = _score(this)
    if not score.tracks:
        return judged(False, "there is no track", itstracks=0)
    at_best, _ = wilson_interval(score.tracks - score.good_tracks, score.tracks, _SIGMAS)
    message = f"{score.fake_rate:.2%} of {score.tracks:,} tracks; the bound is {highest:.0%}"
    message += _BY_CHANCE if at_best <= highest < score.fake_rate else ""
    return judged(at_best <= highest, message, itstracks=score.tracks, itsfakerate=score.fake_rate)


def _duplicates(this: Pass) -> Case:
    score = _score(this)
    if not (found := round(score.efficiency * score.long_particles) if score.long_particles else 0):
        return judged(False, "no particle was found")
    at_best, _ = wilson_interval(round(score.duplicate_rate * found), found, _SIGMAS)
    message = f"{score.duplicate_rate:.2%} of {found:,} particles have one; the bound is {_HIGHEST_DUPLICATE_RATE:.0%}"
    return judged(at_best <= _HIGHEST_DUPLICATE_RATE, message)


def _momentum(this: Pass) -> Case:
    """The right clusters are found in a wrong field too."""
    score, (low, high) = _score(this), _PULL_WIDTHS
    if score.long_particles < _PARTICLES_FOR_A_PULL:
        return Case("", "", SKIPPED, f"the width of the q/pT pull needs {_PARTICLES_FOR_A_PULL:,} particles")
    message = f"the q/pT pull has a width of {score.q2pt_pull_width:.2f}; the bounds are {low} and {high}"
    return judged(low <= score.q2pt_pull_width <= high, message)


def _on_cpu(this: Pass) -> Pass:
    return stages.NOGPU if this.mode == "sync" else stages.ASYNC


def _same_clusters(this: Pass) -> Case:
    return same_timeframes(
        losses.its_clusters_in(this.its_clusters), losses.its_clusters_in(_on_cpu(this).its_clusters)
    )


def _same_aod(this: Pass) -> Case:
    return same_timeframes(vertexing.aod_tables(this), vertexing.aod_tables(_on_cpu(this)))


def _same_tracks(this: Pass) -> Case:
    tracks, other = 0, _on_cpu(this)
    for ours, theirs in itertools.zip_longest(read_tracks(this.tracks), read_tracks(other.tracks)):
        if ours is None or theirs is None:
            return judged(False, f"{this.tracks} and {other.tracks} differ in their number of timeframes")
        for name, values in vars(ours.reconstruction).items():
            if values.tobytes() != getattr(theirs.reconstruction, name).tobytes():
                return judged(False, f"the {name.replace('_', ' ')} of timeframe {ours.tf_counter} differ")
        tracks += len(ours.reconstruction.tracks)
    return judged(tracks, f"{tracks:,} tracks and their vertices, bit for bit")


def main() -> int:
    start_driver_log("info", sys.stdout.write)
    cases = list(run_checks(read_settings(os.environ)))
    for case in sorted(cases, key=lambda case: case.outcome == FAILED):
        if case.outcome == FAILED:
            log.error("Check failed: %s: %s", case.name, case.message)
        else:
            log.info("Check %s: %s: %s", case.outcome, case.name, case.message)
    write_whole(Path(stages.CHECKS_FILE), to_junit("checks", cases), JUNIT)
    return int(any(case.outcome == FAILED for case in cases))


if __name__ == "__main__":
    sys.exit(main())
