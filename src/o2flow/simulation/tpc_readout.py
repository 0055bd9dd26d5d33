"""From signals to the TPC's clusters: noise, dead rows, merging, flags and packing. Units: pads and time bins."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from o2flow.its.records import Records
from o2flow.simulation.collisions import Indices
from o2flow.simulation.readout import NO_PARTICLE, Mask
from o2flow.simulation.tpc_signals import SIGNAL, draw_fluctuations
from o2flow.simulation.tpc_timeframes import o2_order
from o2flow.simulation.truth import Truth
from o2flow.tpc.clusters import CLUSTER, TIME_BITS, NativeClusters
from o2flow.tpc.codec import truncation
from o2flow.tpc.codec.conditions import MAX_TIME_BIN, Conditions
from o2flow.tpc.geometry import PADS, ROW_X, ROWS, ROWS_PER_SECTOR, SECTORS, STEPS_PER_UNIT

SPLIT_IN_PAD, SPLIT_IN_TIME, AT_EDGE, SINGLE = 1, 2, 4, 8

_NOISE_PEAK, _NOISE_WIDTHS = 20.0, (0.5, 1.0)
_LEAST_NOISE_PEAK = 4
# Signals merge within the sum of their widths, but at least and at most so many cells. Up to a multiple of that
# distance, the cluster finder has had to split them, and mostly says so.
_REACH, _SPLIT_WITHIN, _FLAGGED_IF_MERGED, _FLAGGED_IF_SPLIT = (1.5, 2.5), 1.6, 0.3, 0.7
_EDGE_PADS, _STEPS_PER_WIDTH = 1.5, 32
_LEAST_WIDTH = 0.4  # of a single cell, where the peaks of merged signals add up


def draw_tpc_noise(rng: Generator, count: int, duration: float) -> Records:
    """SIGNAL records, most in the inner rows."""
    noise = np.zeros(count, SIGNAL)
    row = rng.choice(ROWS_PER_SECTOR, count, p=1 / ROW_X / np.sum(1 / ROW_X))
    noise["row"], noise["particle"] = row + ROWS_PER_SECTOR * rng.integers(SECTORS, size=count), NO_PARTICLE
    noise["pad"], noise["time"] = rng.uniform(0, PADS[row] - 1), rng.uniform(0, duration, count)
    noise["pad_width"], noise["time_width"] = rng.uniform(*_NOISE_WIDTHS, (2, count))
    noise["peak"] = np.maximum(_NOISE_PEAK * draw_fluctuations(rng, count), _LEAST_NOISE_PEAK)
    noise["total"] = 2 * np.pi * noise["peak"] * noise["pad_width"] * noise["time_width"]
    return noise


def read_out_tpc(rng: Generator, signals: Records, dead: Mask, conditions: Conditions) -> tuple[NativeClusters, Truth]:
    """The clusters in O2's order, with values that truncation leaves as they are, and their rows of the truth.

    `dead` has an entry for each row.
    """
    times = signals["time"]
    signals = signals.compress(~dead[signals["row"]] & (times >= 0) & (times < conditions.max_time_bin))
    for name in "pad", "time":
        signals[name] = np.where(signals[f"{name}_width"] == 0, np.rint(signals[name]), signals[name])
    moments = signals["time"] + 2.0 * MAX_TIME_BIN * signals["row"]
    order = np.argsort(moments, kind="stable")
    signals = signals.take(order)
    host, flags = _hosts_and_flags(rng, signals, moments[order])
    is_host = host == np.arange(len(host))
    merged, guests = signals.compress(is_host), signals.compress(~is_host)
    into = (np.cumsum(is_host) - 1)[host[~is_host]]
    _absorb(merged, guests, into)

    clusters = _packed(merged, flags[is_host])
    order = o2_order(merged["row"], clusters)
    native = NativeClusters.with_counts(np.bincount(merged["row"], minlength=ROWS), conditions)
    native.clusters[:] = clusters.take(order)
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    others = np.flatnonzero((guests["particle"] != NO_PARTICLE) & (guests["particle"] != merged["particle"][into]))
    others = others[np.unique(places[into[others]] << 32 | guests["particle"][others], return_index=True)[1]]
    truth = {"shared_cluster": places[into[others]].astype(np.int32)}
    for name in "particle", "first_leg":
        truth |= {f"tpc_{name}": merged[name][order], f"shared_{name}": guests[name][others]}
    return native, truth


def _hosts_and_flags(
    rng: Generator, signals: Records, moments: NDArray[np.float64]
) -> tuple[Indices, NDArray[np.uint32]]:
    """The highest signal that each merges with, and the flags of splitting. Moments rise through rows and time."""
    host, flags, pad = np.arange(len(signals)), np.zeros(len(signals), np.uint32), signals["pad"].copy()
    window, early, pairs = _SPLIT_WITHIN * _REACH[1], host, [np.empty((2, 0), int)]
    moments = np.append(moments, np.inf)
    while len(early := early[moments[early + len(pairs)] - moments[early] < window]):
        near = early[np.abs(pad[early + len(pairs)] - pad[early]) < window]
        pairs.append(np.stack([near, near + len(pairs)]))
    first, second = np.concatenate(pairs, axis=1)
    one, other = signals.take(first), signals.take(second)
    across, along = (
        np.abs(one[name] - other[name]) / np.clip(one[f"{name}_width"] + other[f"{name}_width"], *_REACH)
        for name in ("pad", "time")
    )
    distance = np.hypot(across, along)
    weaker, stronger = np.where(one["peak"] < other["peak"], [first, second], [second, first]).compress(distance < 1, 1)
    host[weaker] = stronger
    while not np.array_equal(higher := host[host], host):
        host = higher
    chance = np.select([distance < 1, distance < _SPLIT_WITHIN], [_FLAGGED_IF_MERGED, _FLAGGED_IF_SPLIT])
    flag = np.where(across > along, SPLIT_IN_PAD, SPLIT_IN_TIME) * (rng.random(len(chance)) < chance)
    for each in first, second:
        np.bitwise_or.at(flags, host[each], flag.astype(np.uint32))
    return host, flags


def _absorb(hosts: Records, guests: Records, into: Indices) -> None:
    """Gives the hosts the charge, the centre and the widths of all their parts."""
    changed, group = np.unique(into, return_inverse=True)
    own = hosts.take(changed)
    parts, group = np.concatenate([own, guests]), np.append(np.arange(len(own)), group)
    total = np.bincount(group, parts["total"])
    weight, height = parts["total"] / total[group], parts["peak"].astype(np.float64)
    for name in "pad", "time":
        offset, width = parts[name] - own[name][group], parts[f"{name}_width"]
        mean = np.bincount(group, weight * offset)
        own[name] += mean
        own[f"{name}_width"] = np.sqrt(np.bincount(group, weight * (width**2 + (offset - mean[group]) ** 2)))
        height *= np.exp(-((offset / np.maximum(width, _LEAST_WIDTH)) ** 2) / 2)
    own["total"], own["peak"] = total, np.bincount(group, height)
    hosts[changed] = own


def _packed(signals: Records, flags: NDArray[np.uint32]) -> Records:
    last_pad = PADS[signals["row"] % ROWS_PER_SECTOR] - 1
    pad = np.clip(signals["pad"], 0, last_pad)
    flags[np.minimum(pad, last_pad - pad) < _EDGE_PADS] |= AT_EDGE
    flags[(signals["pad_width"] == 0) | (signals["time_width"] == 0)] |= SINGLE
    clusters = np.empty(len(signals), CLUSTER)
    clusters["timeFlagsPacked"] = np.rint(signals["time"] * STEPS_PER_UNIT).astype(np.uint32) | flags << TIME_BITS
    clusters["padPacked"] = np.rint(pad * STEPS_PER_UNIT)
    for name, values, kept in (
        ("sigmaPadPacked", signals["pad_width"] * _STEPS_PER_WIDTH, truncation.WIDTH),
        ("sigmaTimePacked", signals["time_width"] * _STEPS_PER_WIDTH, truncation.WIDTH),
        ("qMax", signals["peak"], truncation.Q_MAX),
        ("qTot", signals["total"], truncation.Q_TOT),
    ):
        clusters[name] = kept[kept.take(np.rint(values).astype(int), mode="clip")]  # A cap may be rounded again.
    return clusters
