"""Finds the dead, weak and hot parts of the TPC from the clusters of each pad row.

A row is compared with the same row of its side's other sectors. So neither the collisions' kind nor their number has to
be known.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.io.o2_classes import TPC_CHAMBERS
from o2flow.qc.chips import LEAST_EXPECTED
from o2flow.qc.run import Run
from o2flow.tpc.geometry import CHAMBER_OF_ROW, ROWS_PER_SECTOR, SECTORS, SECTORS_PER_SIDE

_DEAD_SHARE = 0.05
_LEAST_OF_FULLEST = 0.2  # What the fuller rows of the whole TPC have, every row must have a part of.
_WEAK_SHARE, _LEAST_FOR_WEAK = 0.5, 300  # the second for each row
_HOT_FACTOR, _HOT_CLUSTERS = 2, 1000  # A slow electron can leave hundreds of clusters in one row.
_FIRST_ROWS = np.flatnonzero(np.diff(CHAMBER_OF_ROW, prepend=-1))

Floats = NDArray[Any]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Occupancy:
    """By sector and row."""

    is_told: Mask  # whether its death would show
    is_dead: Mask
    is_weak: Mask
    is_hot: Mask


def dispersion(run: Run) -> float:
    """How often each timeframe has come. The tails of these histograms always have a cell with one track."""
    cells = np.concatenate([run.histograms[name].values().ravel() for name in ("tpc_length_sector", "tpc_dedx_p")])
    return float(cells[cells > 0].min()) if cells.any() else 1.0


def survey_rows(run: Run, repeats: float) -> Occupancy | None:
    if not run.facts.tpc_timeframes:
        return None
    clusters = run.histograms["tpc_clusters"].values() / repeats
    usual = np.median(clusters.reshape(-1, SECTORS_PER_SIDE, ROWS_PER_SECTOR), axis=1).repeat(SECTORS_PER_SIDE, axis=0)
    usual = np.maximum(usual, _LEAST_OF_FULLEST * np.quantile(clusters, 0.9))
    # A chamber's rows see the same tracks, so they rise and fall together.
    is_lit = clusters > _DEAD_SHARE * usual
    level = (_by_chamber(clusters * is_lit) + 1) / (_by_chamber(usual * is_lit) + 1)
    expected = usual * np.minimum(level, 1)
    is_told = expected >= LEAST_EXPECTED
    is_dead = is_told & (clusters <= _DEAD_SHARE * expected)
    is_weak = (_by_chamber(usual) >= _LEAST_FOR_WEAK) & (level < _WEAK_SHARE) & ~is_dead
    return Occupancy(is_told, is_dead, is_weak, clusters > _HOT_FACTOR * usual + _HOT_CLUSTERS)


def names_of(rows: Mask) -> list[str]:
    """Of the largest parts that hold just those rows, from the largest on."""
    is_left, names = rows.copy(), []

    def take(name: str, part: tuple[Any, ...]) -> None:
        if rows[part].all() and is_left[part].any():
            names.append(name)
            is_left[part] = False

    chambers = {name: number == CHAMBER_OF_ROW for number, name in enumerate(TPC_CHAMBERS)}
    for side, sectors in zip("AC", np.split(np.arange(SECTORS), 2), strict=True):
        take(f"side {side}", (sectors,))
    for name, its_rows in chambers.items():
        take(f"every {name}", np.s_[:, its_rows])
    for sector in range(SECTORS):
        take(sector_name(sector), (sector,))
    for sector in range(SECTORS):
        for name, its_rows in chambers.items():
            take(f"{name} of {sector_name(sector)}", (sector, its_rows))
    everywhere = np.asarray(rows.all(axis=0) & is_left.any(axis=0))
    names += [f"{stretch} of every sector" for stretch in _stretches(everywhere)]
    for sector, of_sector in enumerate(is_left & ~everywhere):
        names += [f"{stretch} of {sector_name(sector)}" for stretch in _stretches(of_sector)]
    return names


def sector_name(sector: int) -> str:
    side, number = divmod(sector, SECTORS_PER_SIDE)
    return f"sector {sector} ({'AC'[side]}{number:02})"


def _stretches(rows: Mask) -> list[str]:
    ends = np.flatnonzero(np.diff(rows, prepend=False, append=False)).reshape(-1, 2)
    return [f"row {first}" if end == first + 1 else f"rows {first} to {end - 1}" for first, end in ends]


def _by_chamber(values: Floats) -> Floats:
    """Each row gets its chamber's mean."""
    return np.asarray(np.add.reduceat(values, _FIRST_ROWS, axis=1) / np.bincount(CHAMBER_OF_ROW))[:, CHAMBER_OF_ROW]
