"""The checks behind the verdict. Each says so if the data cannot bear a judgement.

`repeats` is the dispersion of the counts (chips.py), by which they weigh less than their number says.
"""

from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from o2flow.qc import changes
from o2flow.qc.alignment import Shift, shifts, stave_means
from o2flow.qc.chips import LEAST_EXPECTED, LayerChips, Part
from o2flow.qc.curves import CURVES
from o2flow.qc.peaks import K0S, Peak, Species
from o2flow.qc.run import Run
from o2flow.qc.staves import FIRST_CHIPS, INNER_LAYERS, LAYERS
from o2flow.qc.trend import Columns
from o2flow.track.state import WEAKEST_FIELD

LEAST_TRACKS = 1000
NAMED_PARTS, _NAMED_LAYERS = 6, 2
_BAD_DROPPED = 0.1  # of the timeframes
_LEAST_INNER_CLUSTERS, _LEAST_TRACKS_PER_INNER_CLUSTER = 5000, 0.01
_FEWEST_TRACKS_FOR_A_SHARE, _DOUBTFUL_USE, _BAD_USE = 100, 0.6, 0.25  # of the tracks, with a cluster on a layer
_DOUBTFUL_KNOWN, _BAD_DEAD = 0.1, 0.25  # of a layer's chips
_LEAST_RESIDUALS, _SHIFT_SIGMAS, _RIVAL_CHI2, _WIDE_PULLS = 100, 6, 9, 1.5
_DOUBTFUL_SHIFTS, _BAD_SHIFTS = (10, 25), (50, 150)  # µm, in the inner and the outer layers
_LEAST_DCAS, _DCA_OFFSET, _WIDE_DCA = 500, 15, 1.6  # the second in µm
_BEAM_MOVES = {"x": 50, "y": 50, "z": 40_000}  # µm
_RATE_DROP, _YIELD_DROP, _LAYER_DROP = 0.65, 0.85, 0.85
SIGMAS, _PEAK_SIGMAS = 5, 4
_DOUBTFUL_MASS, _BAD_MASS = 0.4, 1.1  # of the peak's width
_LEAST_K0S_PER_TRACK, _LEAST_CANDIDATES, _DUE_SIGMAS = 0.003, 100, 6
_NOMINAL_FIELD = 4.5  # kG, at least
_NO_CLUSTERS = "The clusters have not come with the tracks."
_DIRECTIONS = {"y": "in rφ", "z": "in z"}


class Grade(StrEnum):
    """From the worst on."""

    BAD = "bad"
    DOUBTFUL = "doubtful"
    GOOD = "good"
    OPEN = "not judged"


class Finding(NamedTuple):
    grade: Grade
    text: str


Findings = Iterator[Finding]


def timeframes(run: Run, sums: Columns) -> Findings:
    dropped, blank, total = run.facts.dropped_timeframes, sums["without_frames"].sum(), run.facts.timeframes
    if dropped:
        grade = Grade.BAD if dropped > _BAD_DROPPED * total else Grade.DOUBTFUL
        yield Finding(grade, f"The reconstruction has dropped {dropped:,} of {counted(total, 'timeframe')}.")
    elif 0 < blank < total:
        yield Finding(Grade.DOUBTFUL, f"There is no readout frame in {blank:,.0f} of {total:,} timeframes.")
    else:
        yield Finding(Grade.GOOD if total else Grade.OPEN, f"The reconstruction has dropped none of {total:,}.")


def tracks(run: Run, sums: Columns, repeats: float) -> Findings:
    count, clusters = run.entries("pt"), run.histograms["chip_clusters"].values()
    inner = clusters[: FIRST_CHIPS[INNER_LAYERS]].sum() * repeats * sums["clusters"].sum() / max(clusters.sum(), 1)
    shares = run.histograms["layers"].values() / max(count, 1)
    if inner >= repeats * _LEAST_INNER_CLUSTERS and count < _LEAST_TRACKS_PER_INNER_CLUSTER * inner:
        yield Finding(Grade.BAD, f"{inner:,.0f} clusters of the inner layers have given {counted(count, 'track')}.")
    elif count < repeats * _FEWEST_TRACKS_FOR_A_SHARE:
        yield Finding(Grade.OPEN, f"There are only {count} tracks.")
    elif shares.min() >= _DOUBTFUL_USE:
        yield Finding(Grade.GOOD, f"Each layer has a cluster on at least {shares.min():.0%} of {count:,} tracks.")
    else:
        for layer in np.flatnonzero(shares < _DOUBTFUL_USE):
            text = f"Only {shares[layer]:.0%} of the tracks have a cluster on layer {layer}."
            yield Finding(Grade.BAD if shares[layer] < _BAD_USE else Grade.DOUBTFUL, text)


def dead_chips(layers: Sequence[LayerChips]) -> Findings:
    if not layers:
        yield Finding(Grade.OPEN, _NO_CLUSTERS)
        return
    dead, known = ([part for layer in layers for part in getattr(layer, kind)] for kind in ("dead", "known"))
    if dead:
        is_bad = any(layer.lost_share > _BAD_DEAD for layer in layers if layer.dead)
        yield Finding(Grade.BAD if is_bad else Grade.DOUBTFUL, f"Dead, and not in the dead map: {_listed(dead)}.")
    if weak := [part for layer in layers for part in layer.weak]:
        yield Finding(Grade.DOUBTFUL, f"Short of clusters, as if dead in places or at times: {_listed(weak)}.")
    if unnamed := sum(layer.unnamed_dead for layer in layers):
        text = (
            f"At least {unnamed:,} more chips are dead and not in the dead map. The clusters are too few to say which."
        )
        yield Finding(Grade.DOUBTFUL, text)
    if known:
        share = max(layer.is_known.mean() for layer in layers)
        is_doubtful = share > _DOUBTFUL_KNOWN or any(part.kind == "stave" for part in known)
        grade = Grade.BAD if share > _BAD_DEAD else Grade.DOUBTFUL if is_doubtful else Grade.GOOD
        yield Finding(grade, f"Off, as the dead map says: {_listed(known)}.")
    if untold := sum(np.count_nonzero(~layer.is_told) for layer in layers):
        staves = sum(
            np.count_nonzero((each.expected.sum(axis=1) < LEAST_EXPECTED) & ~each.is_told.all(1)) for each in layers
        )
        text = f"{counted(untold, 'chip')} have too few clusters to tell one by one"
        text += f", and {counted(staves, 'stave')} even as a whole." if staves else ", but every stave has enough."
        yield Finding(Grade.OPEN, text)
    if not (dead or weak or unnamed) and (
        told := sum(np.count_nonzero(each.is_told & ~each.is_known) for each in layers)
    ):
        yield Finding(Grade.GOOD, f"The {told:,} {'other ' * bool(known)}chips that can be told are alive.")


def hot_chips(layers: Sequence[LayerChips], repeats: float) -> Findings:
    if hot := sorted((part for layer in layers for part in layer.hot), key=lambda part: part.expected - part.clusters):
        first = f"{repeats * hot[0].clusters:,.0f} clusters in place of {repeats * hot[0].expected:,.0f}"
        yield Finding(
            Grade.DOUBTFUL, f"Hot: {_listed([hot[0]._replace(name=f'{hot[0].name}, with {first}'), *hot[1:]])}."
        )
    elif any(layer.clusters.any() for layer in layers):
        yield Finding(Grade.GOOD, "No chip stands out from those at its place in the other staves.")
    else:
        yield Finding(Grade.OPEN, "There are no clusters." if layers else _NO_CLUSTERS)


def alignment(run: Run, layers: Sequence[LayerChips], repeats: float) -> Findings:
    if run.histograms["stave_sums_y"].values()[:, 0].sum() < repeats * LAYERS * _LEAST_RESIDUALS:
        needs = "They need the clusters, and the geometry and the dictionary of --condition-backend."
        has_inputs = run.entries("layer_pull_y") or run.entries("pt") < LEAST_TRACKS
        yield Finding(Grade.OPEN, "There are too few residuals." if has_inputs else f"There are no residuals. {needs}")
        return
    large = {axis: found for axis in "yz" if (found := _large_shifts(run, axis, _SHIFT_SIGMAS * repeats**0.5))}
    is_shunned = run.histograms["layers"].values() < _DOUBTFUL_USE * run.entries("pt")
    if shunned := {each.number for each in layers if is_shunned[each.number] and each.lost_share < _DOUBTFUL_KNOWN}:
        # The tracker then keeps whichever clusters agree, and their residuals mislead.
        suspects = " or ".join(map(str, sorted(shunned | {found[0].layer for found in large.values()})))
        yield Finding(Grade.BAD, f"Misaligned: layer {suspects} is so far off that tracks lose their clusters there.")
        return
    findings = [_shift_finding(found, axis) for axis, found in large.items()]
    if all(found[0].microns < 2 * _least_shift(found[0]) for found in large.values()):  # Else it explains the rest.
        findings += _wide_residuals(run, SIGMAS * repeats**0.5)
    yield from findings or [Finding(Grade.GOOD, "The residuals show no shift of a layer or a stave.")]


def _large_shifts(run: Run, axis: str, sigmas: float) -> list[Shift]:
    found = shifts(stave_means(run, axis))
    return [shift for shift in found if shift.sigmas > sigmas and shift.microns > _least_shift(shift)]


def _least_shift(shift: Shift) -> float:
    return _DOUBTFUL_SHIFTS[shift.layer >= INNER_LAYERS]


def _shift_finding(found: Sequence[Shift], axis: str) -> Finding:
    best = found[0]
    rivals = [each.name for each in found[1:] if each.chi2 > best.chi2 - _RIVAL_CHI2 and each.layer != best.layer]
    text = f"Misaligned: {best.name} is off by about {best.microns:.0f} µm {_DIRECTIONS[axis]}."
    text += f" A shift of {' or '.join(rivals[:NAMED_PARTS])} would look the same." * bool(rivals)
    return Finding(Grade.BAD if best.microns > _BAD_SHIFTS[best.layer >= INNER_LAYERS] else Grade.DOUBTFUL, text)


def _wide_residuals(run: Run, sigmas: float) -> Findings:
    curves = [CURVES[f"layer_pull_width_{axis}"](run) for axis in "yz"]
    widths = np.nan_to_num([each.values for each in curves]).max(axis=0)
    is_wide = np.any([each.values - sigmas * (each.high - each.values) > _WIDE_PULLS for each in curves], axis=0)
    if is_wide.any() and run.field_strength >= WEAKEST_FIELD:
        layers = ("layers " if is_wide.sum() > 1 else "layer ") + ", ".join(map(str, np.flatnonzero(is_wide)))
        text = f"The residuals of {layers} are up to {widths[is_wide].max():.1f} times as wide as their errors"
        yield Finding(Grade.DOUBTFUL, f"{text}, as from misaligned chips.")


def vertices(run: Run, repeats: float) -> Findings:
    count, dcas = run.entries("primary_z"), run.entries("dca_pull_xy")
    searched, total = run.exposure("timeframes with vertexing"), run.its_timeframes
    if searched < total:
        yield Finding(Grade.OPEN, f"{total - searched:,} of {counted(total, 'timeframe')} had no search for vertices.")
    if not searched:
        return
    if not count and run.entries("pt") >= LEAST_TRACKS:
        yield Finding(Grade.DOUBTFUL, "The tracks have no primary vertex, which is right only if there was no beam.")
    elif dcas < repeats * _LEAST_DCAS:
        yield Finding(Grade.OPEN, f"Only {counted(dcas, 'track')} have a vertex and a cluster near it.")
    else:
        good = f"{counted(count, 'vertex', 'vertices')}. The DCAs are centred at every φ, and not too wide."
        yield from [each for name in ("xy", "z") for each in _impacts(run, name, SIGMAS * repeats**0.5)] or [
            Finding(Grade.GOOD, good)
        ]


def _impacts(run: Run, name: str, sigmas: float) -> Findings:
    curve = CURVES[f"dca_median_{name}"](run)
    offsets = np.abs(curve.values)
    if (is_off := (offsets > _DCA_OFFSET) & (offsets > sigmas * (curve.high - curve.values))).any():
        worst = np.where(is_off, offsets, 0).argmax()
        text = f"The DCA in {name} is off by {curve.values[worst]:+.0f} µm at φ = {curve.axis.centers[worst]:.1f}"
        yield Finding(Grade.DOUBTFUL, f"{text}: the inner layers are misaligned.")
    pulls = run.histograms[f"dca_pull_{name}"]
    near = pulls.values()[np.abs(pulls.axes[0].centers) < _WIDE_DCA].sum() / run.entries(f"dca_pull_{name}")
    if near < 0.68 and run.field_strength >= WEAKEST_FIELD:
        text = f"The DCAs in {name} are over {_WIDE_DCA} times as wide as their errors"
        yield Finding(Grade.DOUBTFUL, f"{text}.")


def peak(run: Run, species: Species, fitted: Peak | None, repeats: float = 1) -> Findings:
    searched, candidates = run.exposure("tracks searched for V0s"), run.entries(species.histogram)
    if fitted:
        yield _judged_peak(species, fitted, fitted.position_error * repeats**0.5)
    elif not searched:
        reason = "Without a field there are no masses." if run.field_strength < WEAKEST_FIELD else "There are no V0s."
        yield Finding(Grade.OPEN, reason)
    elif species is K0S and _is_peak_due(run, searched, repeats):
        text = f"There is no K0S peak, though {candidates:,} candidates should show one"
        yield Finding(Grade.BAD, f"{text}: the field's value is far off, or the detector is badly misaligned.")
    else:
        yield Finding(
            Grade.OPEN, f"There is no clear peak in {counted(candidates, 'candidate')}, too few to expect one."
        )


def _is_peak_due(run: Run, tracks: int, repeats: float) -> bool:
    """Whether even a poor yield would stand out clearly. The synchronous pass finds hardly any daughters."""
    histogram, signal = run.histograms[K0S.histogram], _LEAST_K0S_PER_TRACK * tracks
    background = histogram.values()[np.abs(histogram.axes[0].centers - K0S.mass) < 0.03].sum()
    is_searched = run.field_strength > _NOMINAL_FIELD and run.entries(K0S.histogram) > max(signal, _LEAST_CANDIDATES)
    return bool(is_searched and signal > _DUE_SIGMAS * np.sqrt(repeats * (signal + background)))


def field(run: Run, k0s: Peak | None) -> Findings:
    """Scattering measures the momenta too, though roughly. It tells of a field so wrong that no peak is left."""
    if k0s or not run.field_strength >= WEAKEST_FIELD:
        return
    widths = np.array([CURVES[f"layer_pull_width_{axis}"](run).values for axis in "yz"])
    inner, outer = (each[np.isfinite(each)] for each in np.split(widths, [INNER_LAYERS], axis=1))
    # Misalignment would show most in the inner layers, where the clusters' own errors prevail.
    if len(outer) > INNER_LAYERS and (
        (outer < 1 / _WIDE_PULLS).all() or (outer > inner.max(initial=_WIDE_PULLS)).all()
    ):
        ratio = np.median(outer)
        text = f"The tracks scatter {ratio:.1f} times as much as their momenta imply"
        cause = f"the field's value, {run.field_strength:.1f} kG, is far too {'large' if ratio > 1 else 'small'}"
        yield Finding(Grade.BAD, f"{text}: {cause}.")


def _judged_peak(species: Species, fitted: Peak, error: float) -> Finding:
    offset = fitted.position - species.mass
    text = (
        f"The {species.name} peak is at {1e3 * fitted.position:.1f} ± {1e3 * fitted.position_error:.1f} MeV/c² and "
        f"{1e3 * fitted.width:.1f} wide, with {fitted.decays:,.0f} ± {fitted.decays_error:,.0f} decays."
    )
    if abs(offset) < max(_DOUBTFUL_MASS * fitted.width + 2 * error, _PEAK_SIGMAS * error):
        return Finding(Grade.GOOD, text)
    text += f" That is {abs(offset) * 1e3:.1f} too {'high' if offset > 0 else 'low'}"
    if species is not K0S:
        return Finding(Grade.DOUBTFUL, f"{text}.")
    text += (
        f", as if the field's value were {abs(offset) / species.response:.0%} too {'large' if offset > 0 else 'small'}."
    )
    return Finding(Grade.BAD if abs(offset) > _BAD_MASS * fitted.width else Grade.DOUBTFUL, text)


def beam(sums: Columns) -> Findings:
    moves = {
        axis: changes.find_move(sums, changes.beam_position(sums, axis), least) for axis, least in _BEAM_MOVES.items()
    }
    for axis, move in moves.items():
        if move:
            text = f"The beam moves by {move.inside - move.outside:+,.0f} µm in {axis}, {when(sums, move)}."
            yield Finding(Grade.DOUBTFUL, text)
    if not any(moves.values()):
        measured = sums["beam_vertices"]
        x, y = (sums[axis].sum() / max(measured.sum(), 1) / 1e4 for axis in "xy")
        place = f"x = {x:z.4f} cm, y = {y:z.4f} cm"
        if np.count_nonzero(measured) > 1 and measured.sum() >= 2 * changes.FEWEST_VERTICES:
            yield Finding(Grade.GOOD, f"It stays at {place}.")
        else:
            text = f"It is at {place}. A move would show only with more timeframes."
            yield Finding(Grade.OPEN, text if measured.any() else "No vertex shows where it is.")


def steadiness(sums: Columns) -> Findings:
    found_drops = {
        "tracks per frame": changes.find_drop(sums, changes.tracks_per_frame(sums), _RATE_DROP),
        "tracks per cluster": changes.find_drop(sums, changes.tracks_per_cluster(sums), _YIELD_DROP),
    }
    layers = {
        n: drop for n in range(LAYERS) if (drop := changes.find_drop(sums, changes.layer_share(sums, n), _LAYER_DROP))
    }
    for worst in sorted(layers, key=lambda n: layers[n].inside / layers[n].outside)[:_NAMED_LAYERS]:
        found_drops[f"tracks with a cluster on layer {worst}"] = layers[worst]
    drops: dict[str, list[str]] = {}
    for name, drop in found_drops.items():
        if drop:
            drops.setdefault(when(sums, drop), []).append(f"{name} to {drop.inside / drop.outside:.0%}")
    found = [Finding(Grade.DOUBTFUL, f"The yield drops {when}: {', '.join(each)}.") for when, each in drops.items()]
    if np.count_nonzero(sums["frames"]) > 1 and sums["tracks"].sum() >= LEAST_TRACKS:
        yield from found or [Finding(Grade.GOOD, "No part of the run has clearly fewer tracks than those around it.")]
    else:
        yield from found or [Finding(Grade.OPEN, "A drop would show only with more timeframes and tracks.")]


def when(sums: Columns, change: changes.Change) -> str:
    ends = sums["timeframes"].cumsum()
    first, last = ends[change.first] - sums["timeframes"][change.first] + 1, ends[change.last]
    which = f"timeframe {first:,.0f}" if first == last else f"timeframes {first:,.0f} to {last:,.0f}"
    return f"in {which} of {ends[-1]:,.0f} (from about orbit {sums['orbit'][change.first]:.0f})"


def counted(count: float | np.integer, one: str, many: str = "") -> str:
    return f"{count:,.0f} {one if count == 1 else many or one + 's'}"


def _listed(parts: Sequence[Part]) -> str:
    """The largest first."""
    ordered = sorted(parts, key=lambda part: -part.chips)
    rest = sum(part.chips for part in ordered[NAMED_PARTS:])
    return "; ".join(part.name for part in ordered[:NAMED_PARTS]) + f"; and {counted(rest, 'more chip')}" * bool(rest)
