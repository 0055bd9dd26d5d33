"""Fills a run's histograms, timeframe by timeframe."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.configs.loader import load_detector
from o2flow.errors import UserError
from o2flow.its.files.track_file import TrackEntry
from o2flow.its.labels import FAKE_FLAG
from o2flow.its.records import Clusters, Reconstruction, Records
from o2flow.messages.table import Rows
from o2flow.qc.facts import O2FLOW, Display, Facts
from o2flow.qc.kinematics import errors_at_birth
from o2flow.qc.run import LAYERS, Run
from o2flow.simulation.matching import in_terms_of_truth
from o2flow.simulation.scoring import match_timeframe
from o2flow.simulation.truth import AT_BIRTH, Truth
from o2flow.tpc.geometry import ROWS_PER_SECTOR, SECTORS
from o2flow.track.helix import arcs, direction
from o2flow.version import __version__

_DRAWN_TRACKS = 300
_MICRONS = 1e4
_FRAME_APART = 1e3  # cm: further than any two vertices of one frame


class Collector:
    def __init__(self, label: str, truth: Truth | None, tracker: str = O2FLOW) -> None:
        self.run = Run(Facts(label, __version__, tracker=tracker))
        self._truth, self._detector = truth, load_detector()
        self._sample_length = (
            1 + max(int(truth[f"{of}_tf"].max(initial=0)) for of in ("cluster", "event")) if truth else 0
        )
        self._has_births = truth is not None and all(f"particle_{name}" in truth for name in AT_BIRTH)

    @np.errstate(all="ignore")  # without a field there is no momentum; such values land beyond the axes
    def add(self, entry: TrackEntry, clusters: Clusters | None = None) -> None:
        """The tracks' clusters are needed to compare with the truth if they were made anew."""
        result, facts = entry.reconstruction, self.run.facts
        _check_shapes(entry)
        facts.timeframes += 1
        facts.dropped_timeframes += entry.annotations.is_dropped
        facts.note_run(entry.run_number)
        pt = 1 / np.abs(result.tracks["inner"]["q2pt"])
        self._add_tracks(result, pt)
        self._add_vertices(result)
        self._offer_display(entry.tf_counter, result)
        if self._truth:
            timeframe = entry.tf_counter % self._sample_length  # --loop counts on
            self._compare(self._truth, timeframe, in_terms_of_truth(self._truth, timeframe, clusters, result), pt)
        elif entry.labels is not None:
            self._add_fakes(pt, entry.labels >= FAKE_FLAG)

    def add_tpc(self, counts: NDArray[np.uint32]) -> None:
        self.run.facts.tpc_timeframes += 1
        self.run.histograms["tpc_clusters"].values()[...] += counts.reshape(SECTORS, ROWS_PER_SECTOR)

    def _fill(self, name: str, *values: NDArray[Any]) -> None:
        self.run.histograms[name].fill(*values)

    def _add_tracks(self, result: Reconstruction, pt: Records) -> None:
        inner, has_cluster = result.tracks["inner"], result.track_clusters >= 0
        eta, phi, clusters = np.arcsinh(inner["tgl"]), direction(inner) % (2 * np.pi), has_cluster.sum(axis=1)
        self._fill("pt", pt)
        self._fill("eta", eta)
        self._fill("phi", phi)
        self._fill("eta_phi", eta, phi)
        self._fill("q2pt", inner["q2pt"])
        self._fill("tracks_per_frame", result.track_frames["count"][result.track_frames["count"] > 0])
        self._fill("clusters", clusters)
        self._fill("chi2", result.tracks["chi2"] / (2 * clusters - 5))
        self.run.histograms["layers"].values()[...] += has_cluster.sum(axis=0)

    def _add_vertices(self, result: Reconstruction) -> None:
        for axis in "xyz":
            self._fill(f"vertex_{axis}", result.vertices[axis])
        self._fill("contributors", result.vertices["contributors"])
        self._fill("vertices_per_frame", result.vertex_frames["count"])

    def _offer_display(self, tf_counter: int, result: Reconstruction) -> None:
        """The frame with the most tracks is shown."""
        counts, held = result.track_frames["count"], self.run.facts.display
        if counts.max(initial=0) <= (held.tracks_in_frame if held else 0):
            return
        frame = int(counts.argmax())
        rows = np.flatnonzero(result.tracks["frame"] == frame)
        tracks = result.tracks[np.random.default_rng(0).permutation(rows)[:_DRAWN_TRACKS]]
        helices, lengths = arcs(tracks["inner"], tracks["outer"])
        columns = vars(helices) | {"length": lengths, "pt": 1 / np.abs(tracks["inner"]["q2pt"])}
        vertices = result.vertices[result.vertices["frame"] == frame]
        self.run.facts.display = Display(
            tf_counter,
            frame,
            len(rows),
            {name: tuple(values.tolist()) for name, values in columns.items()},
            {axis: tuple(vertices[axis].tolist()) for axis in "xyz"},
        )

    def _add_fakes(self, pt: Records, is_fake: NDArray[np.bool_]) -> None:
        self._fill("judged_pt", pt)
        self._fill("fake_pt", pt[is_fake])

    def _compare(self, truth: Truth, timeframe: int, result: Reconstruction, pt: Records) -> None:
        particles, findable = match_timeframe(truth, timeframe, result)
        self._add_fakes(pt, particles < 0)
        for name, rows in (("findable", findable), ("found", findable[np.isin(findable, particles)])):
            self._fill(f"{name}_pt", truth["particle_pt"][rows])
            if self._has_births:
                self._fill(f"{name}_eta", np.arcsinh(truth["particle_tgl"][rows]))
        is_whole = np.isin(particles, findable) & (result.track_clusters >= 0).all(axis=1)
        if is_whole.any():
            self._add_errors(truth, result.tracks[is_whole], particles[is_whole])
        self._add_vertex_errors(truth, timeframe, result.vertices)

    def _add_errors(self, truth: Truth, tracks: Rows, particles: NDArray[np.int64]) -> None:
        pt, inner = truth["particle_pt"][particles], tracks["inner"]
        expected = truth["particle_charge"][particles] / pt
        errors = {"q2pt": (inner["q2pt"] - expected, np.sqrt(inner["cov"][:, -1]))}
        self._fill("residual_q2pt", pt, 100 * errors["q2pt"][0] / expected)
        if self._has_births:
            born = {name: truth[f"particle_{name}"][particles] for name in AT_BIRTH}
            errors |= errors_at_birth(tracks, born, self._detector)
            for name in ("dxy", "dz"):
                self._fill(f"residual_{name}", pt, errors[name][0] * _MICRONS)
        for name, (error, deviation) in errors.items():
            self._fill(f"pull_{name}", error / deviation)

    def _add_vertex_errors(self, truth: Truth, timeframe: int, vertices: Rows) -> None:
        """Each vertex against the nearest collision of its frame."""
        events = truth["event_tf"] == timeframe
        if not events.any():
            return
        collisions = np.sort(truth["event_rof"][events] * np.float64(_FRAME_APART) + truth["event_z"][events])
        found = vertices["frame"] * _FRAME_APART + vertices["z"]
        nearest = collisions[np.searchsorted((collisions[1:] + collisions[:-1]) / 2, found)]
        self._fill("residual_vertex_z", (found - nearest) * _MICRONS)


def _check_shapes(entry: TrackEntry) -> None:
    tracks, clusters = len(entry.reconstruction.tracks), entry.reconstruction.track_clusters
    if clusters.shape != (tracks, LAYERS) or clusters.dtype.kind != "i":
        raise UserError(f"{tracks} tracks need {LAYERS} cluster indices each, not {clusters.dtype} of {clusters.shape}")
    if entry.labels is not None and len(entry.labels) != tracks:
        raise UserError(f"{len(entry.labels)} MC labels do not fit {tracks} tracks")
