"""Fills the histograms that compare with the truth."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.configs.loader import load_detector
from o2flow.its.records import Reconstruction, Records
from o2flow.messages.table import Rows
from o2flow.qc.kinematics import errors_at_birth, pt_of
from o2flow.qc.run import MICRONS, Run
from o2flow.simulation.scoring import match_timeframe
from o2flow.simulation.tpc_scoring import compare_tpc
from o2flow.simulation.tpc_truth import TpcTruth
from o2flow.simulation.truth import AT_BIRTH, Truth
from o2flow.tpc.files.cluster_references import check_lists
from o2flow.tpc.tracking.records import TpcTracks

_FRAME_APART = 1e3  # cm: further than any two vertices of one frame


class Comparer:
    def __init__(self, run: Run, has_births: bool) -> None:
        self._histograms, self._has_births = run.histograms, has_births

    def _fill(self, name: str, *values: NDArray[Any]) -> None:
        self._histograms[name].fill(*values)

    def add_fakes(self, pt: Records, is_fake: NDArray[np.bool_], prefix: str = "") -> None:
        self._fill(f"{prefix}judged_pt", pt)
        self._fill(f"{prefix}fake_pt", pt[is_fake])

    def compare_tpc(self, truth: TpcTruth, tracks: TpcTracks, has_field: bool) -> None:
        check_lists(tracks)
        particles, findings = truth.particles, compare_tpc(truth, tracks)
        self.add_fakes(pt_of(tracks.table), ~findings.is_good, "tpc_")
        findable = np.flatnonzero(findings.findable & particles["primary"])
        found = findable[findings.best[findable] >= 0]
        for name, rows in ("findable", findable), ("found", found):
            self._fill(f"tpc_{name}_pt", particles["pt"][rows])
            self._fill(f"tpc_{name}_eta", np.arcsinh(particles["tgl"][rows]))
        self._fill("tpc_clone_pt", particles["pt"][found].repeat(findings.times_found[found] - 1))
        if has_field:
            inner, best = tracks.table["inner"], findings.best[found]
            expected = (particles["charge"] / np.hypot(particles["tpc_px"], particles["tpc_py"]))[found]
            error = inner["q2pt"][best] - expected
            self._fill("tpc_residual_q2pt", particles["pt"][found], 100 * error / expected)
            self._fill("tpc_pull_q2pt", error / np.sqrt(inner["cov"][best, -1]))

    def compare(self, truth: Truth, timeframe: int, result: Reconstruction, pt: Records) -> None:
        particles, findable = match_timeframe(truth, timeframe, result)
        self.add_fakes(pt, particles < 0)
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
            errors |= errors_at_birth(tracks, born, load_detector())
            for name in ("dxy", "dz"):
                self._fill(f"residual_{name}", pt, errors[name][0] * MICRONS)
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
        self._fill("residual_vertex_z", (found - nearest) * MICRONS)
