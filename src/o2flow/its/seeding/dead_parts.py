"""Names the parts of the layers that tracks cross without leaving a cluster."""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from o2flow.its.records import Reconstruction, Records

SAMPLED_TRACKS = 300
# An empty part is worth a warning if so many of the tracks cross it. Others may lie beyond the particles' reach.
_FEWEST_CROSSINGS, _LEAST_CROSSING_SHARE = 5, 0.02
# Dead chips that are too scattered for the map show as holes in so many of the tracks.
_FEWEST_HOLES, _LEAST_HOLE_SHARE = 30, 0.3
_MOST_NAMED = 3

Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class DeadPart:
    layer: int
    share: float  # Of the tracks that cross the layer.
    place: str  # Empty for the whole layer.

    def __str__(self) -> str:
        crossing = f" {self.place}, which {self.share:.0%} of the tracks cross" if self.place else ""
        return f"layer {self.layer} has no clusters{crossing}; vertices and tracks are found without them"


def sampling_step(tracks: int) -> int:
    """A sample with this step has one of 1."""
    return max(-(-tracks // SAMPLED_TRACKS), 1)


def find_dead_parts(coverage: np.void, model: np.void, result: Reconstruction, are_radial: bool) -> list[DeadPart]:
    """The holes of tracks that are not radial, such as cosmic rays, say nothing."""
    step, n_layers = sampling_step(len(result.tracks)), result.track_clusters.shape[1]
    bits, is_near, lacks, excess_holes = _pattern_tables(n_layers)
    patterns = (result.track_clusters[::step] >= 0).dot(bits)
    has_holes = np.bincount(patterns, minlength=len(lacks)).dot(excess_holes) > 0
    suspects = int(coverage["layers_with_gaps"]) | are_radial * int(has_holes.dot(bits))
    if not suspects:
        return []
    states, parts = result.tracks["inner"][::step], []
    for number in np.flatnonzero(suspects & bits).tolist():
        layer = model["layers"][number]
        is_dead = np.unpackbits(coverage["dead"][number], axis=1, bitorder="little").view(bool)
        crosses, along, turns = _crossings(states, layer, float(model["curvature_per_q2pt"]))
        lost = is_dead[(along * len(is_dead)).astype(int), (turns * is_dead.shape[1]).astype(int) % is_dead.shape[1]]
        holes = lacks[patterns, number][crosses & is_near[patterns, number]]
        mapped, seen = float(lost.sum() / max(len(lost), 1)), float(holes.sum() / max(len(holes), 1))
        if are_radial and holes.sum() >= _FEWEST_HOLES and seen >= max(_LEAST_HOLE_SHARE, 1.5 * mapped):
            parts.append(DeadPart(number, seen, "in scattered places"))
        elif lost.sum() >= _FEWEST_CROSSINGS and mapped >= _LEAST_CROSSING_SHARE:
            parts.append(DeadPart(number, mapped, _place(is_dead, layer)))
    return parts


@functools.cache
def _pattern_tables(n_layers: int) -> tuple[NDArray[np.int64], Flags, Flags, Records]:
    """Each layer's bit, and three tables by [the bits of a track's layers, layer].

    They say whether the layer lies among or next to the track's, whether it then lacks, and that less the usual limit.
    """
    bits, patterns = 1 << np.arange(n_layers), np.arange(2**n_layers)[:, None]
    is_near = (patterns >= bits >> 1) & (patterns % (4 * bits) > 0)
    lacks = is_near & (patterns & bits == 0)
    return bits, is_near, lacks, lacks - _LEAST_HOLE_SHARE * is_near


def _crossings(states: Records, layer: np.void, curvature_per_q2pt: float) -> tuple[Flags, Records, Records]:
    """Which tracks cross the layer, and roughly where those do: as shares of its length and of a turn."""
    z = states["z"] + states["tgl"] * (layer["radius"] - np.hypot(states["x"], states["y"]))
    along = (z - layer["z_min"]) / (layer["z_max"] - layer["z_min"])
    crosses = (along > 0) & (along < 1) & (np.abs(states["q2pt"] * curvature_per_q2pt) * layer["radius"] < 1)
    turns = (states["alpha"] + np.arcsin(states["snp"])) / (2 * np.pi) % 1
    return crosses, along[crosses], turns[crosses]


def _place(is_dead: Flags, layer: np.void) -> str:
    """The largest stretches in z that are dead all round, and the largest in azimuth of the other rows."""
    if is_dead.all():
        return ""
    (rows, columns), is_ring = is_dead.shape, is_dead.mean(axis=1) > 0.85

    def z_range(first: int, end: int) -> str:
        low, high = np.interp([first, end], [0, rows], [layer["z_min"], layer["z_max"]]).round().astype(int)
        return f"z {low} to {high} cm"

    places = [((end - first) * columns, z_range(first, end)) for first, end in _stretches(is_ring)]
    others = is_dead & ~is_ring[:, None]
    start = int(others.any(axis=0).argmin())  # So that no stretch wraps round.
    others = np.roll(others, -start, axis=1)
    for first, end in _stretches(others.any(axis=0)):
        dead_rows = np.flatnonzero(others[:, first:end].any(axis=1))
        low, high = (first + start) % columns, (end + start - 1) % columns + 1
        azimuths = f"φ {360 * low / columns:.0f}° to {360 * high / columns:.0f}°"
        places.append((int(others[:, first:end].sum()), f"{azimuths} and {z_range(dead_rows[0], dead_rows[-1] + 1)}"))
    texts = [text for cells, text in sorted(places, reverse=True) if 10 * cells >= max(places)[0]]
    return "at " + first_few(texts, ", at ")


def _stretches(flags: Flags) -> list[list[int]]:
    edges: list[list[int]] = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2).tolist()
    return edges


def first_few(texts: list[str], separator: str = ", ") -> str:
    further = len(texts) - _MOST_NAMED
    return separator.join(texts[:_MOST_NAMED]) + f" and {further} more" * (further > 0)
