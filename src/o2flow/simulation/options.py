"""The simulator's settings, and their limits."""

import math
from dataclasses import asdict, dataclass

from o2flow.configs.detector import MAX_FIELD
from o2flow.configs.loader import Detector, load_detector
from o2flow.errors import UserError
from o2flow.io.provenance import Provenance
from o2flow.io.tables.table import MAX_ROWS
from o2flow.its.labels import MAX_EVENTS
from o2flow.its.records import CHIP_COLUMNS, CHIP_ROWS
from o2flow.simulation.collisions import SYSTEMS, Beam
from o2flow.simulation.cosmics import COSMICS
from o2flow.simulation.cylinders import count_pixels
from o2flow.simulation.tpc_timeframes import NOMINAL_MAX_TIME_BIN
from o2flow.tpc.codec.conditions import MAX_TIME_BIN
from o2flow.tpc.codec.header import MAX_CLUSTERS as MAX_TPC_CLUSTERS

BUNCH_CROSSINGS_PER_ORBIT = 3564
ORBITS_PER_TIMEFRAME = 32
BEAMS: dict[str, Beam] = {**SYSTEMS, "cosmics": COSMICS}

_MAX_INDEX = 2**15 - 1  # the truth numbers frames and timeframes in 16 bits
_DEFAULT_FIELD = -5.0
_MAX_BEAM_OFFSET, _MAX_MISALIGNMENT = 1.0, 200.0
_BEAM_CLEARANCE = 0.03  # cm: ten times the beam's width
_CLUSTERS_PER_PRIMARY_AND_LAYER = 6 / 7
_MAX_CLUSTERS_PER_TIMEFRAME, _MAX_CLUSTERS = 40e6, 1e9
_MAX_CLUSTERS_WITH_DIGITS, _MAX_HOT_PIXELS = 10e6, 1_000_000


@dataclass(frozen=True)
class SimulationOptions:
    beam_type: str = "pp"
    timeframes: int = 1
    events: int = 50  # collisions or cosmic muons per timeframe
    frames: int | None = None  # readout frames per timeframe; see frame_count
    seed: int = 1
    bz: float | None = None  # kG; see field
    beam_x: float = 0.0  # cm
    beam_y: float = 0.0
    noise: float = 1e-8  # the chance that a pixel fires in a frame
    tpc_clusters: int | None = None  # per timeframe; None leaves the TPC out
    tpc_max_time_bin: int = NOMINAL_MAX_TIME_BIN  # 0 gives triggered data
    dead_chips: float = 0.0  # their share of all chips
    misalignment: float = 0.0  # µm: the standard deviation of a chip's shift along each of its sensor's axes
    late_clusters: float = 0.0  # the share of the hits that is read out in the next frame
    detector: Detector | None = None  # ITS2 by default
    digits: bool = False  # The next three imply it; see has_digits.
    repeats: float = 0.0  # the share of the hits whose pixels stay fired into the next frame
    hot_pixels: int = 0
    ctf: bool = False

    def __post_init__(self) -> None:
        if self.beam_type not in BEAMS:
            raise UserError(f"the beam type must be one of {', '.join(BEAMS)}, not {self.beam_type!r}")
        _check_range("the number of timeframes", self.timeframes, 1, _MAX_INDEX)
        _check_range("the number of events", self.events, 0, MAX_EVENTS)
        _check_range("the number of events in all timeframes", self.events * self.timeframes, 0, MAX_EVENTS)
        _check_range("the number of frames", self.frame_count, 1, _MAX_INDEX)
        _check_range("the seed", self.seed, 0, 2**64 - 1)
        _check_range("the field in kG", self.field, -MAX_FIELD, MAX_FIELD)
        _check_range("the beam's x in cm", self.beam_x, -_MAX_BEAM_OFFSET, _MAX_BEAM_OFFSET)
        _check_range("the beam's y in cm", self.beam_y, -_MAX_BEAM_OFFSET, _MAX_BEAM_OFFSET)
        _check_range("the noise", self.noise, 0, 1)
        _check_range("the number of TPC clusters", self.tpc_clusters or 0, 0, MAX_TPC_CLUSTERS)
        _check_range("the TPC's last time bin", self.tpc_max_time_bin, 0, MAX_TIME_BIN)
        _check_range("the share of dead chips", self.dead_chips, 0, 1)
        _check_range("the misalignment in µm", self.misalignment, 0, _MAX_MISALIGNMENT)
        _check_range("the share of late clusters", self.late_clusters, 0, 1)
        _check_range("the share of repeats", self.repeats, 0, 1)
        _check_range("the number of hot pixels", self.hot_pixels, 0, _MAX_HOT_PIXELS)
        if (self.late_clusters or self.repeats) and self.frame_count < 2:
            raise UserError(f"--{'late-clusters' if self.late_clusters else 'repeats'} needs at least 2 frames")
        if BEAMS[self.beam_type] is COSMICS and (self.beam_x or self.beam_y):
            raise UserError("cosmics have no beam: leave out --beam-x and --beam-y")
        if self.tpc_clusters is None and self.tpc_max_time_bin != NOMINAL_MAX_TIME_BIN:
            raise UserError("--tpc-max-time-bin needs --tpc-clusters")
        detector = self.detector or load_detector()
        self._check_detector(detector)
        self._check_size(detector)

    @property
    def provenance(self) -> Provenance:
        return Provenance(("o2flow-sim",), asdict(self) | {"bz": self.field, "frames": self.frame_count})

    @property
    def has_digits(self) -> bool:
        """Whether each pixel is followed. The collisions and hits are the same either way."""
        return bool(self.digits or self.repeats or self.hot_pixels or self.ctf)

    @property
    def field(self) -> float:
        """In kG. By default the detector's nominal one."""
        nominal = self.detector.bz if self.detector else None
        return next(bz for bz in (self.bz, nominal, _DEFAULT_FIELD) if bz is not None)

    @property
    def frame_count(self) -> int:
        """By default as many as the events take at the nominal rate: at least 2, at most a full timeframe's."""
        if self.frames is not None:
            return self.frames
        system = BEAMS[self.beam_type]
        full = ORBITS_PER_TIMEFRAME * BUNCH_CROSSINGS_PER_ORBIT // system.frame_length
        return min(max(math.ceil(self.events / system.collisions_per_frame), 2), full)

    def _check_detector(self, detector: Detector) -> None:
        if (self.dead_chips or self.misalignment) and not detector.has_chips:
            raise UserError(f"--dead-chips and --misalignment need chips, and {detector.name} has plain cylinders")
        if self.has_digits and not detector.has_chips:
            raise UserError(f"digits, repeats, hot pixels and CTFs need chips, and {detector.name} has plain cylinders")
        if math.hypot(self.beam_x, self.beam_y) + _BEAM_CLEARANCE > detector.beam_pipe.radius:
            raise UserError(f"the beam must lie inside the beam pipe, whose radius is {detector.beam_pipe.radius:g} cm")

    def _check_size(self, detector: Detector) -> None:
        chips = sum(layer.chips for layer in detector.layers)
        pixels = chips * CHIP_ROWS * CHIP_COLUMNS or count_pixels(detector.layers).sum()
        primaries = self.events * BEAMS[self.beam_type].mean_primaries
        signal = primaries * len(detector.layers) * _CLUSTERS_PER_PRIMARY_AND_LAYER
        clusters = signal * (1 + self.repeats) + (self.noise * pixels + self.hot_pixels) * self.frame_count
        for what, expected, limit in (
            ("a timeframe", clusters, _MAX_CLUSTERS_WITH_DIGITS if self.has_digits else _MAX_CLUSTERS_PER_TIMEFRAME),
            ("the sample", clusters * self.timeframes, _MAX_CLUSTERS if chips else MAX_ROWS),
        ):
            if expected > limit:
                raise UserError(
                    f"{what} would have about {expected / 1e6:,.0f} million clusters, and the limit is"
                    f" {limit / 1e6:,.0f} million: ask for fewer events or less noise"
                )


def _check_range(what: str, value: float, lowest: float, highest: float) -> None:
    if not lowest <= value <= highest:
        raise UserError(f"{what} must be between {lowest} and {highest}, not {value}")
