"""Finds the dead and the hot parts of the detector from the clusters of each chip.

A chip is compared with those at the same place in its layer's other staves, which see the same particles. So neither
the collisions' kind nor the geometry has to be known.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.qc.run import Run
from o2flow.qc.staves import (
    CHIPS_PER_MODULE,
    CHIPS_PER_STAVE,
    FIRST_CHIPS,
    INNER_LAYERS,
    LAYERS,
    STAVES,
    chip_name,
    stave_name,
)

# A part is dead with so small a share of so many clusters. That leaves room for a beam that is 1 cm off.
LEAST_EXPECTED, _DEAD_SHARE = 25, 0.05
# A hot one has this factor more than expected, beyond doubt, and not just from a burst in a few frames.
_HOT_FACTOR, _HOT_SIGMAS, _HOT_CLUSTERS, _HOT_CLUSTERS_PER_FRAME = 2, 6, 20, 0.1
_WEAK_SHARE, _LEAST_FOR_WEAK = 0.7, 1000  # of a stave's poorer neighbour
# Under a displaced beam, a few collisions light the ends of some inner staves and not of others.
_LOPSIDED, _LEAST_FOR_EVEN_LIGHT = 1.3, 20  # a ratio of staves, and frames of equal weight
_CHI2_AT_75_PERCENT, _LEAST_DISPERSION = 1.32, 1.25
_LEAST_FOR_EMPTY = 6  # Fewer expected clusters leave too many healthy chips empty.

Floats = NDArray[Any]
Mask = NDArray[np.bool_]


class Part(NamedTuple):
    kind: str  # layer, stave, half-stave, module or chip
    name: str
    chips: int
    clusters: float
    expected: float


@dataclass(frozen=True)
class LayerChips:
    """The arrays are by stave and by the chip's number in it. All clusters are counted in units of the dispersion."""

    number: int
    clusters: Floats
    expected: Floats  # in the time for which the dead map has the chip on
    is_known: Mask  # The dead map has it off, at least for half the time.
    is_dead: Mask  # and the dead map does not say so
    is_hot: Mask
    is_evenly_lit: bool  # Otherwise a chip cannot be compared with those of other staves.
    known: list[Part]
    dead: list[Part]
    hot: list[Part]
    weak: list[Part]

    @property
    def is_told(self) -> Mask:
        """Whether its death would show, were it the only one."""
        return np.asarray(self.is_known | self.is_dead | self.is_evenly_lit & (self.expected >= LEAST_EXPECTED))

    @property
    def lost_share(self) -> float:
        return float(np.mean(self.is_dead | self.is_known))

    @property
    def unnamed_dead(self) -> int:
        """How many more chips are empty than chance allows, if that is certain, though none can be named."""
        is_counted = ~self.is_told & self.is_evenly_lit & (self.expected >= _LEAST_FOR_EMPTY)
        by_chance = np.exp(-_WEAK_SHARE * self.expected[is_counted]).sum()
        excess = np.count_nonzero(self.clusters[is_counted] == 0) - by_chance
        return round(excess) if excess > _HOT_SIGMAS * np.sqrt(by_chance + 1) else 0


def dispersion(run: Run) -> float:
    """How many times the counts' variance exceeds that of chance, as when timeframes come again and again.

    It is read off the outer layers, by two measures that hot and dead chips do not sway. The smaller one counts.
    """
    lit, misses = [], []
    counts, off = (_by_layer(run.histograms[name].values())[INNER_LAYERS:] for name in ("chip_clusters", "chip_off"))
    for clusters, times_off in zip(counts, off, strict=True):
        is_on = (times_off == 0) & clusters.any(axis=1, keepdims=True)
        if (is_lit := is_on & (clusters > 0)).any():
            capped = np.minimum(clusters, 4 * np.median(clusters[is_lit]))
            usual = (capped * is_on).sum(axis=0) / np.maximum(is_on.sum(axis=0), 1)
            lit += [clusters[is_lit]]
            misses += [((clusters - usual) ** 2)[is_lit] / usual[np.nonzero(is_lit)[1]]]
    if not lit:
        return 1.0
    found = min(np.quantile(np.concatenate(lit), 0.1), np.quantile(np.concatenate(misses), 0.75) / _CHI2_AT_75_PERCENT)
    return float(found) if found > _LEAST_DISPERSION else 1.0


def survey_chips(run: Run, repeats: float) -> list[LayerChips]:
    """Empty if the run has come without clusters. `repeats` is the dispersion."""
    if not (timeframes := run.exposure("timeframes with clusters")):
        return []
    clusters, off = (_by_layer(run.histograms[name].values()) for name in ("chip_clusters", "chip_off"))
    clusters = [each / repeats for each in clusters]
    on = [np.clip(1 - each / timeframes, 0, 1) for each in off]
    usual = list(map(_usual, clusters, on))
    totals, sizes = np.array([each.sum() for each in usual]) * STAVES, np.diff(FIRST_CHIPS)
    # What another layer shows of particles or of noise, this one must have a part of.
    least = 0.3 * (totals * np.minimum(sizes[:, None] / sizes, 1)).max(axis=1)
    frames, sums = run.exposure("their frames") / repeats, run.facts.trend.columns()
    has_few = sums["tracks"].sum() ** 2 < repeats * _LEAST_FOR_EVEN_LIGHT * sums["tracks_tracks"].sum()
    return [_survey(n, clusters[n], on[n], usual[n], least[n], frames, has_few) for n in range(LAYERS)]


def _by_layer(values: Floats) -> list[Floats]:
    return [each.reshape(staves, -1) for each, staves in zip(np.split(values, FIRST_CHIPS[1:-1]), STAVES, strict=True)]


def _usual(clusters: Floats, on: Floats) -> Floats:
    """For each place in a stave, the mean of the chips that look sound."""
    rates, totals = clusters / np.maximum(on, 0.5), clusters.sum(axis=1, keepdims=True)
    is_sound = (on > 0.5) & (totals >= np.floor(_DEAD_SHARE * np.quantile(totals, 0.85)))
    ordered = np.sort(np.where(is_sound, rates, np.inf), axis=0)
    medians = np.take_along_axis(ordered, is_sound.sum(axis=0, keepdims=True) // 2 % len(ordered), axis=0)
    is_sound &= (rates < 4 * medians + 8) & ((rates > 0) | (medians < _LEAST_FOR_EMPTY))
    return np.asarray((rates * is_sound).sum(axis=0) / np.maximum(is_sound.sum(axis=0), 1))


def _survey(
    layer: int, clusters: Floats, on: Floats, usual: Floats, least: float, frames: float, has_few_collisions: bool
) -> LayerChips:
    is_known = on <= 0.5
    if least >= LEAST_EXPECTED and usual.sum() * STAVES[layer] <= _DEAD_SHARE * least:
        usual = np.full(len(usual), least / clusters.size)
    expected = usual * on * ~is_known
    # A displaced beam brings all chips of a stave nearer.
    nearness = np.median(clusters / np.maximum(usual, 1), axis=1, keepdims=True)
    is_lopsided = np.quantile(nearness, 0.85) > _LOPSIDED * np.quantile(nearness, 0.25)
    is_evenly_lit = not (layer < INNER_LAYERS and has_few_collisions and is_lopsided)
    along = np.pad(clusters, ((0, 0), (1, 1)))
    beside = 0 if is_evenly_lit else np.maximum(along[:, 2:], along[:, :-2])
    is_hot = _is_hot(clusters, np.maximum(usual * np.maximum(nearness, 1), beside), frames)
    others, their_due = clusters * ~is_hot, expected * ~is_hot
    most = np.maximum(_from_neighbours(others, their_due).max(axis=0), their_due.sum(axis=1))
    is_hot |= _is_hot(others.sum(axis=1), most, frames)[:, None] & ~is_known
    quiet = np.where(is_hot | is_known, 0, clusters)

    def is_empty(size: int) -> Mask:
        found, due = (each.reshape(-1, size).sum(axis=1) for each in (quiet, expected * ~is_hot))
        return np.repeat((due >= LEAST_EXPECTED) & (found <= _DEAD_SHARE * due), size).reshape(clusters.shape)

    is_dead = (
        np.any([is_empty(size) for size in _sizes(layer).values() if size > 1 or is_evenly_lit], axis=0)
        & ~is_known
        & ~is_hot
    )
    due = _from_neighbours(quiet, expected * ~is_dead * ~is_hot).min(axis=0)
    is_weak = np.broadcast_to(((due >= _LEAST_FOR_WEAK) & (quiet.sum(axis=1) < _WEAK_SHARE * due))[:, None], on.shape)

    def parts(is_named: Mask, may_join: Mask | None = None) -> list[Part]:
        return _parts(layer, is_named, is_named if may_join is None else is_named | may_join, clusters, usual)

    found = parts(is_known), parts(is_dead, is_known), parts(is_hot), parts(is_weak)
    return LayerChips(layer, clusters, expected, is_known, is_dead, is_hot, is_evenly_lit, *found)


def _from_neighbours(clusters: Floats, expected: Floats) -> Floats:
    """What each stave would have, if it did as well as the one before it, and as the one after it."""
    due = expected.sum(axis=1)
    success = np.where(due > 0, clusters.sum(axis=1) / np.maximum(due, 1), 1)
    return np.array([np.roll(success, step) * due for step in (1, -1)])


def _is_hot(clusters: Floats, expected: Floats, frames: float) -> Mask:
    allowed = _HOT_FACTOR * expected
    margin = np.maximum(_HOT_SIGMAS * np.sqrt(allowed) + _HOT_CLUSTERS, _HOT_CLUSTERS_PER_FRAME * frames - expected)
    return np.asarray(clusters > allowed + margin)


def _sizes(layer: int) -> dict[str, int]:
    """The chips of each kind of part, from the largest on."""
    stave = CHIPS_PER_STAVE[layer]
    outer = {"half-stave": stave // 2, "module": CHIPS_PER_MODULE} if layer >= INNER_LAYERS else {}
    return {"layer": stave * STAVES[layer], "stave": stave, **outer, "chip": 1}


def _parts(layer: int, is_named: Mask, may_join: Mask, clusters: Floats, usual: Floats) -> list[Part]:
    """The largest that hold those chips, and no others but those that may join."""
    is_left, found, parts = is_named.flatten(), clusters.ravel(), []
    due = np.tile(usual, STAVES[layer])
    for kind, size in _sizes(layer).items():
        is_whole = may_join.reshape(-1, size).all(axis=1) & is_left.reshape(-1, size).any(axis=1)
        for first in (size * np.flatnonzero(is_whole)).tolist():
            stave, chip = divmod(first, CHIPS_PER_STAVE[layer])
            name = {
                "layer": f"layer {layer}",
                "stave": f"stave {stave_name(layer, stave)}",
                "chip": chip_name(layer, stave, chip),
            }.get(kind, f"{stave_name(layer, stave)} {kind} {chip // size} (chips {chip} to {chip + size - 1})")
            parts.append(Part(kind, name, size, found[first : first + size].sum(), due[first : first + size].sum()))
        is_left &= ~np.repeat(is_whole, size)
    return parts
