"""Refuses a result with far fewer tracks than its clusters show particles."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.slices import RefusedTimeframeError
from o2flow.its.finding.iterations import MIN_TRACK_LENGTH
from o2flow.its.settings import YIELD_KEY, Settings, without_cuts

MIN_JUDGED_PARTICLES = 200
_NOISE_MARGIN = 4  # By so much, noise may be denser on the innermost layer than on another.


@dataclass(frozen=True)
class Yield:
    """Tracks, beside the clusters that show how many particles there were."""

    tracks: int
    multi_pixel: NDArray[np.int64]  # By layer: clusters of searched frames that are neither noise nor single pixels.
    model: np.void

    @property
    def particles(self) -> int:
        """Noise and cosmic rays follow a layer's area, but a collision's particles cross every layer."""
        live = np.flatnonzero(self.multi_pixel)
        counts, layers = self.multi_pixel[live], self.model["layers"][live]
        areas = layers["radius"] * (layers["z_max"] - layers["z_min"])
        if len(counts) < MIN_TRACK_LENGTH:
            return int(counts.max(initial=0))
        from_inside = counts[0] - _NOISE_MARGIN * areas[0] * (counts / areas).min()
        return int(min(from_inside, np.median(counts)))

    def is_too_low(self, settings: Settings) -> bool:
        """Cosmic rays cross too few layers to be judged."""
        if not settings.has_vertexer or not self.multi_pixel.any():
            return False
        particles = self.particles
        return particles >= MIN_JUDGED_PARTICLES and self.tracks < settings.min_tracks_per_particle * particles

    def __str__(self) -> str:
        return f"{self.multi_pixel.sum()} clusters of about {self.particles} particles give only {self.tracks} tracks"

    def refusal(self, settings: Settings) -> RefusedTimeframeError:
        if len(live := np.flatnonzero(self.multi_pixel)) < MIN_TRACK_LENGTH:
            layers = ", ".join(map(str, live))
            return RefusedTimeframeError(f"{self}: only layers {layers} have any, and a track needs {MIN_TRACK_LENGTH}")
        beam = "not at the conditions' mean vertex" if settings.vertexer.uses_mean_vertex else "over 1 cm off"
        return RefusedTimeframeError(
            f"{self}. The likely causes: the geometry is another detector's, or badly misaligned; the field is wrong; "
            f"the beam is {beam}; the frames mix or split events. If so few are right, set {YIELD_KEY}=0"
        )


class RunYield:
    """Timeframes that are each too small to be judged may be many."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._total: Yield | None = None

    def add(self, timeframe: Yield) -> None:
        if total := self._total:
            timeframe = Yield(total.tracks + timeframe.tracks, total.multi_pixel + timeframe.multi_pixel, total.model)
        self._total = timeframe

    def check(self) -> None:
        settings = self._settings
        if self._total and self._total.is_too_low(settings) and without_cuts(settings) == settings:
            raise self._total.refusal(settings)
