"""How a cluster's time gives its drift length: (time - offset - the collision's time) * cm_per_bin."""

from dataclasses import dataclass

from o2flow.errors import UserError

TIME_BIN_US = 8 / 40.0789  # Eight bunch crossings.
# O2's offsets leave out the time that the electronics take to shape a signal: its peaking time and a little more.
PEAKING_US, AFTER_PEAKING_US = 0.16, 0.035
SLOWEST, FASTEST, LARGEST_OFFSET = 1.0, 4.0, 100.0


@dataclass(frozen=True)
class Drift:
    velocity: float = 2.58  # cm/µs
    offset: float = 8.28  # Time bins: the time of a cluster that has not drifted, after a collision at 0.

    def __post_init__(self) -> None:
        if not SLOWEST <= self.velocity <= FASTEST:
            raise UserError(f"the drift velocity must be from {SLOWEST:g} to {FASTEST:g} cm/µs, not {self.velocity:g}")
        if not abs(self.offset) <= LARGEST_OFFSET:
            raise UserError(f"the time offset must lie within ±{LARGEST_OFFSET:g} time bins, and is {self.offset:g}")

    @property
    def cm_per_bin(self) -> float:
        return self.velocity * TIME_BIN_US
