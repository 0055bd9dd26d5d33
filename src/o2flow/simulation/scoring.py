"""Compares tracks and vertices with the truth.

A track is good if one particle made all its clusters, and fake otherwise. Efficiencies count charged primaries above
0.1 GeV/c: long ones have a cluster on every layer within one frame, short ones on at least 4 layers in a row.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from o2flow.errors import UserError
from o2flow.its.records import Reconstruction, Records
from o2flow.messages.table import Rows
from o2flow.simulation.matching import check_clusters
from o2flow.simulation.truth import Truth, join_truth, rows_of_timeframe

_MIN_PT, _SOFT_PT, _HARD_PT, _MAX_FITTED_PT = 0.1, 0.2, 0.5, 2.0
RESOLUTION_PT = (_HARD_PT, _MAX_FITTED_PT)
_MIN_SHORT_LAYERS = 4
CORE_QUANTILES = (0.1587, 0.8413)
VERTEX_MIN_PARTICLES, _VERTEX_Z_TOLERANCE = 5, 0.05

_MATCH = np.dtype([("particle", "i8"), ("complete", "?"), ("q2pt", "f8"), ("q2pt_variance", "f8")])
_FAKE = -1
_FRAME_BITS = 0xFFFFFF << 8  # of a place

Mask = NDArray[np.bool_]
Tally = dict[str, NDArray[Any]]  # outcomes and errors, of which a score is the rates and widths


@dataclass(frozen=True)
class Score:
    """Rates are fractions of 1, and NaN where there is nothing to count."""

    timeframes: int
    tracks: int
    good_tracks: int
    long_particles: int
    efficiency: float  # of long particles
    soft_efficiency: float  # below 0.2 GeV/c
    hard_efficiency: float  # above 0.5 GeV/c
    complete_efficiency: float  # found with a cluster on every layer
    short_efficiency: float
    fake_rate: float
    duplicate_rate: float  # of the particles found, those found more than once
    pt_resolution: float  # relative, for complete tracks of primaries from 0.5 to 2 GeV/c
    q2pt_pull_width: float  # of the same tracks
    vertex_efficiency: float  # of collisions with at least 5 long particles
    one_layer_lost_efficiency: float  # of particles that would be long, but for dead chips on one layer
    two_frame_efficiency: float  # of particles that have every layer only in two frames together: found with all


def score_tracks(truth: Truth, reconstructions: Iterable[Reconstruction], min_pt: float | None = None) -> Score:
    """Takes the sample's timeframes in order, from the first. Those that do not come are not counted.

    min_pt replaces the 0.1 GeV/c, and also leaves tracks with a lower fitted pT out of the counts and the fake rate.
    """
    return score_tallies([tally_tracks(truth, enumerate(reconstructions), min_pt)])


def tally_tracks(truth: Truth, numbered: Iterable[tuple[int, Reconstruction]], min_pt: float | None = None) -> Tally:
    """Of some timeframes, for score_tallies."""
    if min_pt is not None and not 0 <= min_pt < np.inf:
        raise UserError(f"the lowest pT must be a number of at least 0, not {min_pt}")
    layers, timeframes, parts = 0, [], [np.empty(0, _MATCH)]
    streak, layers_in_one_frame, layers_in_all = np.zeros((3, len(truth["particle_pt"])), np.int64)
    vertex_found = np.zeros(len(truth["event_z"]), bool)
    for number, reconstruction in numbered:
        layers = reconstruction.track_clusters.shape[1]
        timeframes.append(number)
        clusters = _clusters_of(truth, number)
        parts.append(_match_tracks(clusters, reconstruction, number))
        places = _places(clusters)
        np.maximum.at(streak, *_layer_streaks(places))
        np.maximum.at(layers_in_one_frame, *_layers_per_frame(places))
        np.maximum.at(layers_in_all, *_layers_per_frame(_distinct(places & ~_FRAME_BITS)))
        for event in np.flatnonzero(truth["event_tf"] == number):
            vertex_found[event] = _has_vertex(
                reconstruction.vertices, truth["event_rof"][event], truth["event_z"][event]
            )

    pt, matches = truth["particle_pt"], np.concatenate(parts)
    counted = _is_counted(truth, slice(None), _MIN_PT if min_pt is None else min_pt) & (layers_in_all > 0)
    long, short = counted & (streak == layers), counted & (streak >= _MIN_SHORT_LAYERS) & (streak < layers)
    layers_lost = np.bitwise_count(truth.get("particle_lost_layers", np.uint8(0)))
    one_layer_lost = counted & (layers_lost == 1) & (layers_in_one_frame == layers - 1)
    in_two_frames = counted & ~long & (layers_in_all == layers)
    too_soft = np.abs(matches["q2pt"]) * (min_pt or 0) >= 1
    is_fake = matches["particle"][~too_soft] == _FAKE
    good = matches[matches["particle"] != _FAKE]
    times_found = np.bincount(good["particle"], minlength=len(pt))
    found = times_found > 0
    complete = good[good["complete"]]
    long_per_event = np.bincount(truth["particle_event"][long], minlength=len(vertex_found))
    return {
        "timeframes": np.array(timeframes),
        "fake": is_fake,
        "long": found[long],
        "soft": found[long & (pt < _SOFT_PT)],
        "hard": found[long & (pt > _HARD_PT)],
        "complete": np.isin(np.flatnonzero(long), complete["particle"]),
        "short": found[short],
        "duplicate": times_found[found] > 1,
        "vertex": vertex_found[long_per_event >= VERTEX_MIN_PARTICLES],
        "one_layer_lost": found[one_layer_lost],
        "two_frames": np.isin(np.flatnonzero(in_two_frames), complete["particle"]),
        **_fit_errors(truth, complete),
    }


def score_tallies(tallies: Iterable[Tally]) -> Score:
    tally = join_tallies(tallies)
    return Score(
        timeframes=len(tally["timeframes"]),
        tracks=len(tally["fake"]),
        good_tracks=len(tally["fake"]) - int(tally["fake"].sum()),
        long_particles=len(tally["long"]),
        efficiency=rate(tally["long"]),
        soft_efficiency=rate(tally["soft"]),
        hard_efficiency=rate(tally["hard"]),
        complete_efficiency=rate(tally["complete"]),
        short_efficiency=rate(tally["short"]),
        fake_rate=rate(tally["fake"]),
        duplicate_rate=rate(tally["duplicate"]),
        pt_resolution=core_width(tally["pt_error"]),
        q2pt_pull_width=core_width(tally["q2pt_pull"]),
        vertex_efficiency=rate(tally["vertex"]),
        one_layer_lost_efficiency=rate(tally["one_layer_lost"]),
        two_frame_efficiency=rate(tally["two_frames"]),
    )


def join_tallies(tallies: Iterable[Tally]) -> Tally:
    """Whatever none of them has is empty."""
    parts = list(tallies)
    return defaultdict(lambda: np.empty(0), join_truth(parts) if parts else {})


def match_timeframe(
    truth: Truth, timeframe: int, reconstruction: Reconstruction
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each track's particle, which is negative for a fake; and the long particles, on which the efficiency rests."""
    clusters = _clusters_of(truth, timeframe)
    particles, streaks = _layer_streaks(_places(clusters))
    long = _distinct(particles[streaks == reconstruction.track_clusters.shape[1]])
    return _match_tracks(clusters, reconstruction, timeframe)["particle"], long[_is_counted(truth, long, _MIN_PT)]


def wilson_interval(passed: ArrayLike, total: ArrayLike, sigmas: float) -> tuple[NDArray[Any], NDArray[Any]]:
    """The rates that are within so many standard deviations of what was counted."""
    some, every = np.asarray(passed, np.float64), np.asarray(total, np.float64)
    middle, spread = some + sigmas**2 / 2, sigmas * np.sqrt(some * (every - some) / every + sigmas**2 / 4)
    return (middle - spread) / (every + sigmas**2), (middle + spread) / (every + sigmas**2)


def _is_counted(truth: Truth, rows: slice | NDArray[np.int64], min_pt: float) -> Mask:
    is_charged_primary = truth["particle_primary"][rows] & (truth["particle_charge"][rows] != 0)
    return np.asarray(is_charged_primary & (truth["particle_pt"][rows] > min_pt))


def _clusters_of(truth: Truth, timeframe: int) -> Truth:
    rows = rows_of_timeframe(truth, timeframe)
    return {name: truth[f"cluster_{name}"][rows].astype(np.int64) for name in ("rof", "layer", "particle")}


def _match_tracks(clusters: Truth, reconstruction: Reconstruction, timeframe: int) -> Records:
    check_clusters(clusters["layer"], reconstruction.track_clusters, timeframe)
    track, layer = np.nonzero(reconstruction.track_clusters >= 0)
    particle = clusters["particle"][reconstruction.track_clusters[track, layer]]
    matches = np.empty(len(reconstruction.tracks), _MATCH)
    matches["particle"] = _FAKE
    matches["particle"][track] = particle  # any of them: a track that has several is fake anyway
    matches["particle"][track[particle != matches["particle"][track]]] = _FAKE
    matches["complete"] = (reconstruction.track_clusters >= 0).all(axis=1)
    inner = reconstruction.tracks["inner"]
    matches["q2pt"], matches["q2pt_variance"] = inner["q2pt"], inner["cov"][:, -1]
    return matches


def _places(clusters: Truth) -> NDArray[np.int64]:
    """Where particles have clusters: particle, frame and layer in one number, sorted and without repeats."""
    signal = clusters["particle"] >= 0
    # The spare bits above the layer keep a run from going on into the next frame or particle.
    return _distinct(clusters["particle"][signal] << 32 | clusters["rof"][signal] << 8 | clusters["layer"][signal])


def _distinct(numbers: NDArray[np.int64]) -> NDArray[np.int64]:
    """Asking for the counts makes numpy sort. Its hash table takes thirty times as long for these numbers."""
    return np.unique(numbers, return_counts=True)[0]


def _layer_streaks(places: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Every run of consecutive layers that a particle has within one frame: the particle, and the run's length."""
    starts = np.flatnonzero(np.diff(places, prepend=-2) != 1)
    return places[starts] >> 32, np.diff(starts, append=len(places))


def _layers_per_frame(places: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """For every frame in which a particle has clusters: the particle, and on how many layers."""
    _, starts, counts = np.unique(places >> 8, return_index=True, return_counts=True)
    return places[starts] >> 32, counts


def _has_vertex(vertices: Rows, frame: int, z: float) -> bool:
    return bool(((np.abs(vertices["frame"] - frame) <= 1) & (np.abs(vertices["z"] - z) < _VERTEX_Z_TOLERANCE)).any())


def _fit_errors(truth: Truth, matches: Records) -> Tally:
    pt = truth["particle_pt"][matches["particle"]]
    matches = matches[truth["particle_primary"][matches["particle"]] & (pt > _HARD_PT) & (pt < _MAX_FITTED_PT)]
    expected = truth["particle_charge"][matches["particle"]] / truth["particle_pt"][matches["particle"]]
    error = matches["q2pt"] - expected
    # Without a field, a track has no usable momentum or variance.
    with np.errstate(divide="ignore", invalid="ignore"):
        return {"pt_error": error / expected, "q2pt_pull": error / np.sqrt(matches["q2pt_variance"])}


def core_width(values: NDArray[np.float64]) -> float:
    """The standard deviation of a Gaussian with the same central 68%."""
    if not len(values):
        return float("nan")
    with np.errstate(invalid="ignore"):
        low, high = np.quantile(values, CORE_QUANTILES)
        return float(high - low) / 2


def rate(outcomes: Mask) -> float:
    return float(outcomes.mean()) if len(outcomes) else float("nan")
