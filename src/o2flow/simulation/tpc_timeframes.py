"""TPC timeframes with their true clusters. They are made and sorted with numpy, so they owe nothing to the kernels."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from numpy.typing import NDArray

from o2flow.simulation.tpc_tracks import Crossings, draw_crossings, last_time_bin
from o2flow.tpc.clusters import CLUSTER, TIME_BITS, NativeClusters, Tracks, starts_of
from o2flow.tpc.codec import truncation
from o2flow.tpc.codec.conditions import Conditions
from o2flow.tpc.geometry import PADS, ROW_X, ROWS, ROWS_PER_SECTOR, SECTORS, STEPS_PER_UNIT

NOMINAL_FIELD, NOMINAL_MAX_TIME_BIN = -5.00668, 57025  # kG; 128 orbits

_PARTICLES_PER_CLUSTER = 1 / 188  # Puts 48% of the clusters on tracks, and never all: a track has at most 152.
_BATCH = 1024  # Each batch and each sector has its own random numbers, so the threads do not change the result.
_FLAG_CHANCES = {0: 0.8, 1: 0.06, 2: 0.06, 3: 0.02, 4: 0.03, 8: 0.03}


def simulate_tpc(
    clusters: int, conditions: Conditions, seed: tuple[int, ...], threads: int = 1
) -> tuple[NativeClusters, Tracks]:
    """Exactly so many clusters, in O2's order, with charges and widths that truncation leaves as they are."""
    track_rng, row_rng = np.random.default_rng(seed).spawn(2)
    particles = int(clusters * _PARTICLES_PER_CLUSTER)
    sizes = np.diff(np.arange(0, max(particles, 1), _BATCH), append=particles)
    with ThreadPoolExecutor(threads) as pool:
        batches = pool.map(partial(draw_crossings, conditions=conditions), track_rng.spawn(len(sizes)), sizes)
        crossings = Crossings(*map(np.concatenate, zip(*batches, strict=True)))
        timeframe = _Timeframe(row_rng, clusters, conditions, crossings)
        list(pool.map(timeframe.fill_sector, range(SECTORS), row_rng.spawn(SECTORS)))
    legs = np.zeros(len(crossings.row), np.uint8)
    return timeframe.native, Tracks(crossings.q2pt, crossings.lengths, timeframe.index_of_crossing, legs)


class _Timeframe:
    def __init__(self, rng: np.random.Generator, clusters: int, conditions: Conditions, crossings: Crossings) -> None:
        shares = np.tile(1 / ROW_X, SECTORS)
        attached = np.bincount(crossings.row, minlength=ROWS)
        self._unattached = rng.multinomial(clusters - len(crossings.row), shares / shares.sum())
        self._crossings, self._by_row = crossings, np.argsort(crossings.row, kind="stable")
        self._first_crossing = starts_of(attached)[::ROWS_PER_SECTOR]
        self.native = NativeClusters.with_counts(attached + self._unattached, conditions)
        self._first_cluster = starts_of(self.native.counts)[::ROWS_PER_SECTOR]
        self.index_of_crossing = np.empty(len(crossings.row), np.int32)

    def fill_sector(self, sector: int, rng: np.random.Generator) -> None:
        first, end = self._first_cluster[sector : sector + 2]
        members = self._by_row[self._first_crossing[sector] : self._first_crossing[sector + 1]]
        loose_rows = np.repeat(np.arange(ROWS_PER_SECTOR), self._unattached.reshape(SECTORS, -1)[sector])
        loose_times = rng.integers(0, int(last_time_bin(self.native.conditions)) * STEPS_PER_UNIT, len(loose_rows))
        loose_pads = rng.random(len(loose_rows)) * PADS[loose_rows] * STEPS_PER_UNIT

        clusters = _draw_shapes(rng, end - first)
        clusters["timeFlagsPacked"] |= np.append(self._crossings.time[members], loose_times.astype(np.uint32))
        clusters["padPacked"] = np.append(self._crossings.pad[members], loose_pads.astype(np.uint16))
        order = o2_order(np.append(self._crossings.row[members] % ROWS_PER_SECTOR, loose_rows), clusters)
        self.native.clusters[first:end] = clusters.take(order)
        places = np.empty_like(order)
        places[order] = np.arange(first, end)
        self.index_of_crossing[members] = places[: len(members)]


def _draw_shapes(rng: np.random.Generator, count: int) -> NDArray[np.void]:
    """Clusters with flags, widths and charges, at pad and time 0."""
    clusters = np.zeros(count, CLUSTER)
    flags = rng.choice(np.array(list(_FLAG_CHANCES), np.uint32), count, p=list(_FLAG_CHANCES.values()))
    clusters["timeFlagsPacked"] = flags << TIME_BITS
    peak = np.clip(rng.lognormal(2.8, 0.7, count), 3, 1023)
    clusters["qMax"] = truncation.Q_MAX[peak.astype(np.uint16)]
    clusters["qTot"] = truncation.Q_TOT[(peak * rng.uniform(2.5, 5, count)).astype(np.uint16)]
    for name in ("sigmaTimePacked", "sigmaPadPacked"):
        clusters[name] = truncation.WIDTH[rng.integers(10, 36, count, np.uint8)]
    return clusters


def o2_order(rows: NDArray[np.integer], clusters: NDArray[np.void]) -> NDArray[np.intp]:
    """Sorts the clusters of one sector by row, and then as O2 does."""
    key = rows.astype(np.uint64) << TIME_BITS | clusters["timeFlagsPacked"] % 2**TIME_BITS
    key = key << 16 | clusters["padPacked"]
    order = np.argsort(key)
    # A sort on all keys is several times slower, and few clusters need it.
    repeats = np.diff(key[order]) == 0
    is_tied = (np.append(repeats, False) | np.append(False, repeats))[: len(order)]
    tied = np.sort(order[is_tied])
    later_keys = ("timeFlagsPacked", "qTot", "qMax", "sigmaPadPacked", "sigmaTimePacked")
    order[is_tied] = tied[np.lexsort((*(clusters[name][tied] for name in later_keys), key[tied]))]
    return order
