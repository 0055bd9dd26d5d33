"""The TPC's clusters of the particles that have passed the ITS."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from o2flow.io.labels import ClusterLabels
from o2flow.its.records import Records
from o2flow.simulation.collisions import Floats, Indices
from o2flow.simulation.options import SimulationOptions
from o2flow.simulation.readout import NO_PARTICLE
from o2flow.simulation.tpc_distortions import Distortion
from o2flow.simulation.tpc_readout import draw_tpc_noise, read_out_tpc
from o2flow.simulation.tpc_signals import SIGNAL, cross_rows, draw_signals, first_states
from o2flow.simulation.tpc_transport import Steps, follow, is_in_vessel
from o2flow.simulation.tpc_truth import MOMENTUM, PLACE, parts_of_clusters
from o2flow.simulation.truth import Truth, labels_of
from o2flow.tpc.clusters import NativeClusters
from o2flow.tpc.codec.conditions import Conditions
from o2flow.tpc.geometry import DRIFT_LENGTH
from o2flow.tpc.tracking.correction import CorrectionMap
from o2flow.tpc.tracking.drift import TIME_BIN_US, Drift
from o2flow.track.field import Field

_STREAM = int.from_bytes(b"TPC")  # Keeps the random numbers apart from the ITS's.
_PARTICLES_PER_BATCH, _STEPS_PER_BATCH = 1 << 15, 1 << 12  # for the processor's cache


class TpcSetup(NamedTuple):
    """The true conditions."""

    field: Field
    drift: Drift
    correction: CorrectionMap | None


@dataclass(frozen=True)
class TpcTimeframe:
    clusters: NativeClusters
    labels: ClusterLabels


class Traces(NamedTuple):
    """What particles leave in the TPC, whenever their collisions are."""

    particles: Records  # All that were given, and then the daughters of those that decay behind the ITS.
    states: Floats  # [particle, (px, py, pz, x, y, z)], at the first row, or 0
    signals: Records
    rng: Generator


class TpcSimulator:
    def __init__(self, options: SimulationOptions) -> None:
        self._options = options
        self._field = Field.uniform(options.field) if options.current is None else Field.solenoid(options.current)
        self._drift = Drift(options.tpc_drift_velocity)
        self._distortion = Distortion(options.tpc_distortions, options.field) if options.tpc_distortions else None
        self.setup = TpcSetup(self._field, self._drift, self._distortion.correction() if self._distortion else None)

    def trace(self, number: int, particles: Records, leaving: Records, rows: Indices) -> Traces:
        """Some rows of a timeframe's particles are leaving the ITS."""
        rng = np.random.default_rng(np.random.SeedSequence(self._options.seed, spawn_key=[number, _STREAM]))
        signals, states = [np.empty(0, SIGNAL)], np.zeros((len(particles), 6))
        while (inside := np.flatnonzero(is_in_vessel(leaving))).size:
            daughters = []
            for batch in np.split(inside, range(_PARTICLES_PER_BATCH, len(inside), _PARTICLES_PER_BATCH)):
                steps, born = follow(rng, leaving.take(batch), self._field)
                daughters.append(born)
                steps = steps._replace(particle=rows[batch][steps.particle])
                for start in range(0, len(steps.particle), _STEPS_PER_BATCH):
                    part = Steps._make(values[start : start + _STEPS_PER_BATCH] for values in steps)
                    signals.append(self._signals(rng, part, particles["mass"], states))
            leaving = np.concatenate(daughters)
            rows, particles = len(particles) + np.arange(len(leaving)), np.concatenate([particles, leaving])
            states = np.vstack([states, np.zeros((len(leaving), 6))])
        return Traces(particles, states, np.concatenate(signals), rng)

    def _signals(self, rng: Generator, steps: Steps, masses: Floats, states: Floats) -> Records:
        """Also fills in the states of the particles that reach their first row."""
        side = np.where(steps.points[:, 1, 2] < 0, -1.0, 1.0)
        points = self._distortion.apparent(steps.points, side[:, None]) if self._distortion else steps.points
        passages = cross_rows(points, side)
        particles, at_first_row = first_states(steps, passages)
        is_new = ~states[particles].any(axis=1)
        states[particles[is_new]] = at_first_row[is_new]
        return draw_signals(rng, steps, passages, masses, self._drift)

    def read_out(
        self, number: int, traces: Traces, seen: Indices, truth: Truth, first_particle: int
    ) -> tuple[TpcTimeframe, Truth]:
        """The timeframe's truth so far has the particles that are seen. Gives the TPC's further arrays."""
        options, signals, rng = self._options, traces.signals, traces.rng
        signals["time"] += (truth["event_time"][traces.particles["event"]] / TIME_BIN_US)[signals["particle"]]
        signals["particle"] = np.searchsorted(seen, np.arange(len(traces.particles)))[signals["particle"]]
        duration = options.time_bins + self._drift.offset + DRIFT_LENGTH / self._drift.cm_per_bin
        noise = draw_tpc_noise(rng, rng.poisson(options.tpc_noise * len(signals)), duration)
        conditions = Conditions(options.encoding_field, options.tpc_max_time_bin)
        clusters, rows = read_out_tpc(rng, np.concatenate([signals, noise]), options.dead_tpc_rows, conditions)
        first, particles, _ = parts_of_clusters(rows)
        for table in "tpc", "shared":
            made_by = rows[f"{table}_particle"]
            made_by[made_by != NO_PARTICLE] += first_particle
            rows[f"{table}_tf"] = np.full(len(made_by), number, np.int16)
        rows |= zip(MOMENTUM + PLACE, traces.states[seen].T.astype(np.float32, order="C"), strict=True)
        return TpcTimeframe(clusters, labels_of(first, particles, truth["particle_event"], first_particle)), rows
