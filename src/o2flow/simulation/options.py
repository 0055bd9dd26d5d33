"""The simulator's settings, and their limits."""

import math
import re
from dataclasses import asdict, dataclass

import numpy as np
from numpy.typing import NDArray

from o2flow.configs.detector import MAX_FIELD
from o2flow.configs.loader import Detector, load_detector
from o2flow.errors import UserError
from o2flow.io.labels import MAX_EVENTS
from o2flow.io.provenance import Provenance
from o2flow.io.tables.table import MAX_ROWS
from o2flow.its.records import CHIP_COLUMNS, CHIP_ROWS
from o2flow.simulation.collisions import SYSTEMS, Beam
from o2flow.simulation.cosmics import COSMICS
from o2flow.simulation.cylinders import count_pixels
from o2flow.simulation.tpc_timeframes import NOMINAL_MAX_TIME_BIN
from o2flow.simulation.tpc_transport import INNERMOST_SHELL
from o2flow.tpc.codec.conditions import MAX_TIME_BIN
from o2flow.tpc.codec.header import MAX_CLUSTERS as MAX_TPC_CLUSTERS
from o2flow.tpc.files.condition_files import encoding_field
from o2flow.tpc.geometry import ROWS_PER_SECTOR, SECTORS
from o2flow.tpc.tracking.drift import Drift
from o2flow.track.solenoid import central_field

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
_TPC_CLUSTERS_PER_PRIMARY, _MAX_TPC_CLUSTERS_OF_COLLISIONS = 90, 50e6
_MAX_DISTORTION, _DRIFT_VELOCITIES, _MAX_TPC_NOISE = 6.0, (2.0, 3.2), 10.0
_BC_PER_TIME_BIN = 8
_NEED_TPC = ("tpc_noise", "tpc_dead", "tpc_distortions", "tpc_drift_velocity")
_DEAD_ROWS = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?:([0-9]{1,9})(?:-([0-9]{1,9}))?")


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
    tpc_clusters: int | None = None  # per timeframe, unrelated to the collisions: a load for the codec
    tpc_max_time_bin: int = NOMINAL_MAX_TIME_BIN  # 0 gives triggered data
    dead_chips: float = 0.0  # their share of all chips
    misalignment: float = 0.0  # µm: the standard deviation of a chip's shift along each of its sensor's axes
    late_clusters: float = 0.0  # the share of the hits that is read out in the next frame
    detector: Detector | None = None  # ITS2 by default
    digits: bool = False  # The next three imply it; see has_digits.
    repeats: float = 0.0  # the share of the hits whose pixels stay fired into the next frame
    hot_pixels: int = 0
    ctf: bool = False
    current: float | None = None  # A: the solenoid's field, in place of a uniform one
    tpc: bool = False  # the TPC's clusters of the collisions
    tpc_noise: float = 0.1  # noise signals for each of a particle
    tpc_dead: tuple[str, ...] = ()  # SECTORS:ROWS; see dead_tpc_rows
    tpc_distortions: float = 0.0  # cm: about the largest shift
    tpc_drift_velocity: float = Drift().velocity  # cm/µs

    def __post_init__(self) -> None:
        if self.beam_type not in BEAMS:
            raise UserError(f"the beam type must be one of {', '.join(BEAMS)}, not {self.beam_type!r}")
        _check_range("the number of timeframes", self.timeframes, 1, _MAX_INDEX)
        _check_range("the number of events", self.events, 0, MAX_EVENTS)
        _check_range("the number of events in all timeframes", self.events * self.timeframes, 0, MAX_EVENTS)
        _check_range("the number of frames", self.frame_count, 1, _MAX_INDEX)
        _check_range("the seed", self.seed, 0, 2**64 - 1)
        if self.current is not None and self.bz is not None:
            raise UserError("give either --bz for a uniform field, or --current for the solenoid's")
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
        if self.tpc_clusters is None and not self.tpc and self.tpc_max_time_bin != NOMINAL_MAX_TIME_BIN:
            raise UserError("--tpc-max-time-bin needs --tpc-clusters or --tpc")
        detector = self.detector or load_detector()
        self._check_detector(detector)
        self._check_size(detector)
        self._check_tpc(detector)

    @property
    def provenance(self) -> Provenance:
        return Provenance(("o2flow-sim",), asdict(self) | {"bz": self.field, "frames": self.frame_count})

    @property
    def has_digits(self) -> bool:
        """Whether each pixel is followed. The collisions and hits are the same either way."""
        return bool(self.digits or self.repeats or self.hot_pixels or self.ctf)

    @property
    def field(self) -> float:
        """In kG, at the centre. By default the detector's nominal one."""
        if self.current is not None:
            return central_field(self.current, is_uniform=False)
        nominal = self.detector.bz if self.detector else None
        return next(bz for bz in (self.bz, nominal, _DEFAULT_FIELD) if bz is not None)

    @property
    def encoding_field(self) -> float:
        """What the TPC's compression takes for it."""
        return self.field if self.current is None else encoding_field(self.current)

    @property
    def time_bins(self) -> float:
        """Of the TPC, in which a timeframe's collisions happen."""
        return self.frame_count * BEAMS[self.beam_type].frame_length / _BC_PER_TIME_BIN

    @property
    def dead_tpc_rows(self) -> NDArray[np.bool_]:
        """For each row of all sectors."""
        dead = np.zeros((SECTORS, ROWS_PER_SECTOR), bool)
        for text in self.tpc_dead:
            if not (match := _DEAD_ROWS.fullmatch("".join(text.split()))):
                raise UserError(f"--tpc-dead takes SECTORS:ROWS, such as 3:0-62 or 0-35:70, not {text!r}")
            sector, row = int(match[1]), int(match[3])
            last_sector, last_row = int(match[2] or sector), int(match[4] or row)
            if not (sector <= last_sector < SECTORS and row <= last_row < ROWS_PER_SECTOR):
                raise UserError(
                    f"--tpc-dead {text}: sectors must rise within 0-{SECTORS - 1},"
                    f" and rows within 0-{ROWS_PER_SECTOR - 1}"
                )
            dead[sector : last_sector + 1, row : last_row + 1] = True
        return dead.ravel()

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

    def _check_tpc(self, detector: Detector) -> None:
        if self.current is not None and not detector.has_chips:
            raise UserError(f"--current needs conditions, and {detector.name} has plain cylinders: give --bz")
        if not self.tpc:
            if given := [name for name in _NEED_TPC if getattr(self, name) != getattr(SimulationOptions, name)]:
                raise UserError(f"--{given[0].replace('_', '-')} needs --tpc")
            return
        if self.tpc_clusters is not None:
            raise UserError("give either --tpc for the collisions' clusters, or --tpc-clusters for unrelated ones")
        if BEAMS[self.beam_type] is COSMICS:
            raise UserError("--tpc needs collisions: cosmic muons are simulated only in the ITS")
        if not detector.has_chips or detector.layers[-1].radius > INNERMOST_SHELL:
            raise UserError(f"--tpc needs an ITS of chips within {INNERMOST_SHELL} cm, and {detector.name} is none")
        _check_range("the TPC's noise", self.tpc_noise, 0, _MAX_TPC_NOISE)
        _check_range("the distortions in cm", self.tpc_distortions, 0, _MAX_DISTORTION)
        _check_range("the drift velocity in cm/µs", self.tpc_drift_velocity, *_DRIFT_VELOCITIES)
        if self.dead_tpc_rows.all():
            raise UserError("--tpc-dead leaves no row of the TPC: leave out --tpc")
        if self.time_bins > self.tpc_max_time_bin:
            raise UserError(
                f"{self.frame_count} frames last {self.time_bins:,.0f} time bins, and the TPC's readout ends after"
                f" {self.tpc_max_time_bin:,}: ask for fewer --frames or a later --tpc-max-time-bin"
            )
        clusters = self.events * BEAMS[self.beam_type].mean_primaries * _TPC_CLUSTERS_PER_PRIMARY * (1 + self.tpc_noise)
        _check_clusters("a timeframe", clusters, _MAX_TPC_CLUSTERS_OF_COLLISIONS, "TPC clusters")
        _check_clusters("the sample", clusters * self.timeframes, _MAX_CLUSTERS, "TPC clusters")

    def _check_size(self, detector: Detector) -> None:
        chips = sum(layer.chips for layer in detector.layers)
        pixels = chips * CHIP_ROWS * CHIP_COLUMNS or count_pixels(detector.layers).sum()
        primaries = self.events * BEAMS[self.beam_type].mean_primaries
        signal = primaries * len(detector.layers) * _CLUSTERS_PER_PRIMARY_AND_LAYER
        clusters = signal * (1 + self.repeats) + (self.noise * pixels + self.hot_pixels) * self.frame_count
        limit = _MAX_CLUSTERS_WITH_DIGITS if self.has_digits else _MAX_CLUSTERS_PER_TIMEFRAME
        _check_clusters("a timeframe", clusters, limit)
        _check_clusters("the sample", clusters * self.timeframes, _MAX_CLUSTERS if chips else MAX_ROWS)


def _check_clusters(what: str, expected: float, limit: float, kind: str = "clusters") -> None:
    if expected > limit:
        raise UserError(
            f"{what} would have about {expected / 1e6:,.0f} million {kind}, and the limit is"
            f" {limit / 1e6:,.0f} million: ask for fewer events or less noise"
        )


def _check_range(what: str, value: float, lowest: float, highest: float) -> None:
    if not lowest <= value <= highest:
        raise UserError(f"{what} must be between {lowest} and {highest}, not {value}")
