"""Runs generator, transport and readout for one timeframe after the other, and keeps the truth."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from o2flow.barrel.its_tracks import BC_MICROSECONDS
from o2flow.configs.loader import Detector, load_detector
from o2flow.io.labels import ClusterLabels
from o2flow.its.clustering.digits import DIGIT, Digits
from o2flow.its.frames import frame_times
from o2flow.its.records import CHIP, FRAME, TOPOLOGY, Clusters, Conditions, Points, Records, cluster_fields, with_ranges
from o2flow.messages.table import Table
from o2flow.simulation.barrel import build_barrel, layers_of, place_chips
from o2flow.simulation.collisions import (
    PARTICLE,
    PHOTON,
    CollisionSystem,
    Floats,
    Indices,
    draw_collisions,
    draw_particles,
)
from o2flow.simulation.cosmics import draw_muons
from o2flow.simulation.cylinders import measure_points
from o2flow.simulation.defects import draw_defects, lost_layers
from o2flow.simulation.digitizer import digitize, pixel_fields
from o2flow.simulation.grouping import group_pixels
from o2flow.simulation.options import BEAMS, BUNCH_CROSSINGS_PER_ORBIT, ORBITS_PER_TIMEFRAME, SimulationOptions
from o2flow.simulation.readout import NO_PARTICLE, Readout, read_out
from o2flow.simulation.topologies import calibrate
from o2flow.simulation.tpc_simulator import TpcSimulator, TpcTimeframe
from o2flow.simulation.transport import transport, transport_through_cylinders
from o2flow.simulation.truth import Truth, join_truth, labels_of


@dataclass(frozen=True)
class Timeframe:
    clusters: Clusters
    labels: ClusterLabels  # a label's track number is the particle's row in the whole sample's truth
    truth: Truth  # this timeframe's rows; their references count through the whole sample
    true_positions: NDArray[np.float32]  # [cluster, xyz]: where its particle crossed the sensor; NaN for noise
    digits: Digits | None = None
    digit_labels: ClusterLabels | None = None
    tpc: TpcTimeframe | None = None


@dataclass(frozen=True)
class PointTimeframe:
    """Of a detector of plain cylinders. The truth's clusters are its points."""

    points: Points
    truth: Truth
    true_positions: NDArray[np.float32]


AnyTimeframe = TypeVar("AnyTimeframe", bound=Timeframe | PointTimeframe)


class Simulator(ABC, Generic[AnyTimeframe]):
    conditions: Conditions

    def __init__(self, options: SimulationOptions, detector: Detector) -> None:
        self._options, self._detector, self._system = options, detector, BEAMS[options.beam_type]
        self._truths: list[Truth] = []
        self._first_unseen = 0

    def timeframes(self) -> Iterator[AnyTimeframe]:
        first_particle = 0
        for number in range(self._options.timeframes):
            rng = np.random.default_rng(np.random.SeedSequence(self._options.seed, spawn_key=[number]))
            timeframe = self._simulate(rng, number, first_particle)
            self._truths.append(timeframe.truth)
            first_particle += len(timeframe.truth["particle_pt"])
            self._first_unseen += len(timeframe.truth["unseen_pt"])
            yield timeframe

    def truth(self) -> Truth:
        """Of the timeframes that it has given."""
        return join_truth(self._truths)

    @abstractmethod
    def _simulate(self, rng: Generator, number: int, first_particle: int) -> AnyTimeframe: ...

    def _generate(self, rng: Generator) -> tuple[Records, Records, Records]:
        """The collisions, their charged particles, and their neutral ones."""
        options, detector = self._options, self._detector
        if not isinstance(self._system, CollisionSystem):
            return *draw_muons(rng, options.events, options.frame_count, detector.layers[-1]), np.empty(0, PARTICLE)
        collisions = draw_collisions(rng, options.events, options.frame_count, options.beam_x, options.beam_y)
        return collisions, *draw_particles(rng, self._system, collisions, [detector.beam_pipe, *detector.layers])

    def _frames(self, number: int, cluster_frames: Indices) -> Records:
        frames = np.empty(self._options.frame_count, FRAME)
        length = self._system.frame_length
        orbits = max(ORBITS_PER_TIMEFRAME, math.ceil(len(frames) * length / BUNCH_CROSSINGS_PER_ORBIT))
        start = number * orbits * BUNCH_CROSSINGS_PER_ORBIT + np.arange(len(frames)) * length
        frames["orbit"], frames["bc"] = np.divmod(start, BUNCH_CROSSINGS_PER_ORBIT)
        return with_ranges(frames, np.bincount(cluster_frames, minlength=len(frames)))

    def _keep_seen(
        self,
        rng: Generator,
        number: int,
        collisions: Records,
        particles: Records,
        neutral: Records,
        hits: Records,
        *others: Records,
    ) -> tuple[Indices, Indices, Floats, Truth]:
        """The particles that have hits or other signals, among which the hits then count; each hit's readout frame;
        the share of its frame that has passed at each collision; and the truth."""
        options, is_seen = self._options, np.zeros(len(particles), bool)
        for each in hits, *others:
            is_seen[each["particle"]] = True
        seen, hits["particle"] = np.flatnonzero(is_seen), (np.cumsum(is_seen) - 1)[hits["particle"]]
        particles, unseen = _seen_and_unseen(particles, neutral, seen, self._first_unseen)
        frame = collisions["frame"][particles["event"][hits["particle"]]].astype(np.int64)
        if options.late_clusters:  # Those of the last frame have no next one, and stay.
            frame = np.minimum(frame + (rng.random(len(frame)) < options.late_clusters), options.frame_count - 1)
        # Only digits depend on these. Any other sample looks ahead at the same numbers.
        moments = (rng if options.has_digits else copy.deepcopy(rng)).random(len(collisions))
        crossings = np.floor((collisions["frame"] + moments) * self._system.frame_length)
        truth = _event_truth(number, collisions) | {"event_time": crossings * BC_MICROSECONDS}
        for table, rows in ("particle", particles), ("unseen", unseen):
            rows["event"] += number * options.events
            truth |= _particle_truth(table, rows)
        return seen, frame, moments, truth


class ChipSimulator(Simulator[Timeframe]):
    def __init__(self, options: SimulationOptions, detector: Detector) -> None:
        super().__init__(options, detector)
        self._barrel = build_barrel(detector)
        self._codebook, dictionary = calibrate(options.has_digits)
        self.conditions = Conditions(options.field, place_chips(self._barrel), dictionary.copy())
        self.shapes = self._codebook.shapes()
        chips = len(self.conditions.chips)
        self.defects = draw_defects(options.seed, chips, options.dead_chips, options.misalignment, options.hot_pixels)
        self.tpc = TpcSimulator(options) if options.tpc else None

    def _simulate(self, rng: Generator, number: int, first_particle: int) -> Timeframe:
        options = self._options
        collisions, particles, neutral = self._generate(rng)
        hits, leaving, rows = transport(
            rng, particles, self._detector.beam_pipe, self._barrel, options.field, self.defects.shifts
        )
        traces = self.tpc.trace(number, particles, leaving, rows) if self.tpc else None
        particles, signals = (traces.particles, [traces.signals]) if traces else (particles, [])
        on_dead_chip = self.defects.dead[hits["chip"]]
        lost = lost_layers(hits["particle"], layers_of(self._barrel, hits["chip"]), on_dead_chip, len(particles))
        hits = hits[~on_dead_chip]
        seen, frame, moments, truth = self._keep_seen(rng, number, collisions, particles, neutral, hits, *signals)
        if options.dead_chips:
            truth["particle_lost_layers"] = lost[seen]
        if options.has_digits:
            timeframe = self._with_digits(rng, number, first_particle, hits, frame, moments, truth)
        else:
            readout = read_out(rng, hits, frame, options.frame_count, options.noise, self.defects.dead, self._codebook)
            timeframe = self._timeframe(number, first_particle, readout, truth)
        if not (self.tpc and traces):
            return timeframe
        tpc, tpc_truth = self.tpc.read_out(number, traces, seen, truth, first_particle)
        return replace(timeframe, tpc=tpc, truth=timeframe.truth | tpc_truth)

    def _with_digits(
        self,
        rng: Generator,
        number: int,
        first_particle: int,
        hits: Records,
        frame: Indices,
        moments: Floats,
        truth: Truth,
    ) -> Timeframe:
        options, events = self._options, truth["particle_event"]
        moment = moments[events[hits["particle"]] - number * options.events]
        fired = digitize(
            rng,
            hits,
            frame,
            moment,
            frames=options.frame_count,
            repeats=options.repeats,
            noise=options.noise,
            defects=self.defects,
        )
        readout = group_pixels(fired, self._codebook)
        timeframe = self._timeframe(number, first_particle, readout, truth)
        digits = Table.empty(len(fired.keys), DIGIT)
        digit_frame, digits["chip"], digits["column"], digits["row"] = pixel_fields(fired.keys)
        return replace(
            timeframe,
            truth=timeframe.truth | _places(readout, timeframe.clusters.frames),
            digits=Digits(digits, self._frames(number, digit_frame)),
            digit_labels=labels_of(fired.first_source, fired.hits["particle"][fired.sources], events, first_particle),
        )

    def _timeframe(self, number: int, first_particle: int, readout: Readout, truth: Truth) -> Timeframe:
        first_hits = readout.hits[readout.first_hit[:-1]]
        layer = layers_of(self._barrel, readout.compact["chip"])
        return Timeframe(
            Clusters(Table.of(readout.compact), readout.patterns, self._frames(number, readout.frame)),
            labels_of(readout.first_hit, readout.hits["particle"], truth["particle_event"], first_particle),
            _cluster_truth(number, readout.frame, layer, first_hits["particle"], first_particle) | truth,
            first_hits["position"].copy(),
        )


class CylinderSimulator(Simulator[PointTimeframe]):
    def __init__(self, options: SimulationOptions, detector: Detector) -> None:
        super().__init__(options, detector)
        self.conditions = Conditions(options.field, np.empty(0, CHIP), np.empty(0, TOPOLOGY))

    def _simulate(self, rng: Generator, number: int, first_particle: int) -> PointTimeframe:
        options = self._options
        collisions, particles, neutral = self._generate(rng)
        hits = transport_through_cylinders(rng, particles, self._detector, options.field)
        _, frame, _, truth = self._keep_seen(rng, number, collisions, particles, neutral, hits)
        points, sources = measure_points(rng, hits, frame, options.frame_count, options.noise, self._detector.layers)
        return PointTimeframe(
            Points(points, self._frames(number, points["frame"])),
            _cluster_truth(number, points["frame"], points["layer"], sources["particle"], first_particle) | truth,
            sources["position"].copy(),
        )


def make_simulator(options: SimulationOptions) -> ChipSimulator | CylinderSimulator:
    detector = options.detector or load_detector()
    return ChipSimulator(options, detector) if detector.has_chips else CylinderSimulator(options, detector)


def _cluster_truth(number: int, frame: Records, layer: Records, particle: Records, first_particle: int) -> Truth:
    return {
        "cluster_tf": np.full(len(particle), number, np.int16),
        "cluster_rof": frame.astype(np.int16),
        "cluster_layer": layer.astype(np.int8),
        "cluster_particle": np.where(particle == NO_PARTICLE, particle, particle + first_particle),
    }


def _places(readout: Readout, frames: Records) -> Truth:
    row, column, _ = cluster_fields(readout.compact["data"])
    return {
        "cluster_bc": frame_times(frames)[readout.frame],
        "cluster_chip": readout.compact["chip"].astype(np.int32),
        "cluster_column": column.astype(np.int16),
        "cluster_row": row.astype(np.int16),
    }


def _seen_and_unseen(charged: Records, neutral: Records, seen: Indices, first_unseen: int) -> tuple[Records, Records]:
    """Mothers then count among the unseen. A conversion without any hit is left out: most lie beyond a layer's end."""
    is_kept = np.append(neutral["pdg"] != PHOTON.pdg, True)  # The last stands for no mother.
    is_kept[charged["mother"][seen]] = True
    is_unseen = is_kept[charged["mother"]]
    is_unseen[seen] = False
    rows = np.append(first_unseen + np.cumsum(is_kept[:-1]) - 1, -1)
    parts = charged.take(seen), np.concatenate([neutral.compress(is_kept[:-1]), charged.compress(is_unseen)])
    for part in parts:
        part["mother"] = rows[part["mother"]]
    return parts


def _particle_truth(table: str, particles: Records) -> Truth:
    identity = {name: particles[name].copy() for name in ("event", "charge", "primary", "pdg", "mother")}
    kinematics = {name: particles[name].astype(np.float32) for name in ("pt", "phi", "tgl", "x", "y", "z")}
    return {f"{table}_{name}": values for name, values in (identity | kinematics).items()}


def _event_truth(number: int, collisions: Records) -> Truth:
    x, y, z = collisions["position"].T.astype(np.float32, order="C")
    timeframe, frame = np.full(len(collisions), number, np.int16), collisions["frame"].astype(np.int16)
    return {"event_x": x, "event_y": y, "event_z": z, "event_tf": timeframe, "event_rof": frame}
