"""How a cluster's time gives its drift length: (time - offset - the collision's time) * cm_per_bin."""

from dataclasses import dataclass

TIME_BIN_US = 8 / 40.0789  # Eight bunch crossings.


@dataclass(frozen=True)
class Drift:
    velocity: float = 2.58  # cm/µs
    offset: float = 8.28  # Time bins: the time of a cluster that has not drifted, after a collision at 0.

    @property
    def cm_per_bin(self) -> float:
        return self.velocity * TIME_BIN_US
