"""What a user may change in TPC tracking. It imports no numpy, since commands wait for it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    min_clusters: int | None = None  # None leaves it to the tracker.
    min_pt: float | None = None  # GeV/c
    particle: str | None = None  # The mass that every track is fitted with. By default, its dE/dx chooses.
    truncation: tuple[int, int] = (2, 77)  # dE/dx is the mean of the sorted charges between these 128ths.
