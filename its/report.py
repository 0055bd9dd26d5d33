"""Counts and times of a timeframe's stages, gathered without waiting for the device."""

from dataclasses import dataclass

import numpy as np

from o2flow.compute.backend import Backend
from o2flow.compute.memory import Array
from o2flow.compute.timing import StageTimer

# The layout of kernels/tally.h.
_COUNTED = ("tracklets", "cells", "neighbours", "roads", "tracks", "lines", "cut short")
_CACHE_LINES, _LINE_LENGTH = 64, 8


@dataclass(frozen=True)
class Section:
    counts: dict[str, int]
    milliseconds: dict[str, float]


@dataclass(frozen=True)
class Report:
    device: str
    beam: tuple[float, float]
    vertices: int
    rejected_by_fit: int
    overall: Section  # The stages that run once, with the vertexer's counts.
    iterations: list[Section]

    @property
    def milliseconds(self) -> dict[str, float]:
        """Per stage, summed over the iterations."""
        total: dict[str, float] = {}
        for section in (self.overall, *self.iterations):
            for stage, time in section.milliseconds.items():
                total[stage] = total.get(stage, 0) + time
        return total

    def warnings(self) -> list[str]:
        cut_short = sum(section.counts["cut short"] for section in (self.overall, *self.iterations))
        text = f"{cut_short} searches were cut short among too many clusters; tracks there may be lost"
        return [text] if cut_short else []

    def lines(self) -> list[str]:
        counts, times = self.overall.counts, self.overall.milliseconds
        lines = [
            f" - Cluster decoding completed in: {times['decoding']:.2f} ms",
            f" - TimeFrame initialisation completed in: {times['index tables']:.2f} ms",
            f"=== ITS {self.device} Seeding vertexer iteration 0 summary:",
            f" - {self.device} Vertexer: selected {counts['lines']} tracklets in: {times['lines']:.2f} ms",
            f" - {self.device} Vertexer: found {self.vertices} vertices in: {times['vertices']:.2f} ms",
            f" - Beam position computed for the TF: {self.beam[0]:.5f}, {self.beam[1]:.5f}",
        ]
        for number, section in enumerate(self.iterations):
            counts, stages = section.counts, section.milliseconds
            lines += [
                f"==== ITS {self.device} Tracking iteration {number} summary ====",
                f" - Tracklet finding: {counts['tracklets']} tracklets found, timed with the cells",
                f" - Cell finding: {counts['cells']} cells found in {stages['cells']:.2f} ms",
                f" - Neighbours finding: {counts['neighbours']} neighbours found in {stages['roads']:.2f} ms",
                f" - Track finding: {counts['tracks']} tracks found in {stages['selection']:.2f} ms",
            ]
        return [*lines, f" - Track fit: {self.rejected_by_fit} tracks rejected in {times['fit']:.2f} ms"]


class Recorder(StageTimer):
    """Collects one Section. It lives no longer than the pool's present level."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self.tally: Array = backend.zeros(_CACHE_LINES * _LINE_LENGTH, np.uint64)

    def section(self) -> Section:
        counts = self._backend.download(self.tally).reshape(_CACHE_LINES, _LINE_LENGTH).sum(axis=0).tolist()
        return Section(dict(zip(_COUNTED, counts, strict=False)), self.milliseconds())
