"""Finished tracks fitted anew with another mass, by the kernel of the published fit (fit.h)."""

from dataclasses import asdict

import numpy as np

from o2flow.compute.backend import Backend
from o2flow.compute.headers import dtype_of, record
from o2flow.its.finding.track_finder import FoundTracks
from o2flow.its.material import upload_material
from o2flow.its.records import TRACK, Records
from o2flow.its.report import new_tallies
from o2flow.its.settings import Settings
from o2flow.messages.table import Table
from o2flow.track.state import Hypothesis

LEAST_CLUSTERS = 3

# The material acts on the momentum that a fit starts with, which for a slow particle is far from its first guess.
_ROUNDS = 4
_NO_CUTS = {"max_cluster_chi2": np.inf, "max_chi2_per_ndf": np.inf, "reseed_if_shorter": 0}


def refit(
    backend: Backend,
    settings: Settings,
    model: np.void,
    points: Records,
    clusters: Records,
    q2pt: Records,
    particle: Hypothesis,
) -> Records:
    """TRACK records with their states and chi², which are NaN where the fit has failed. All lie on the host.

    `clusters` has the rows of the `points` as [track, layer], and `q2pt` a first guess.
    """
    count, inner_radii = len(clusters), model["layers"]["r_min"][: model["n_layers"]]
    setup = {
        "model": model,
        "cuts": record("its::FitCuts", asdict(settings.fit) | _NO_CUTS),
        "particle": particle.record,
        "material": upload_material(backend, settings.detector, settings.fit.material, inner_radii),
        "limits": backend.upload_lasting(np.zeros(1, dtype_of("its::TrackLimits"))),
    }
    starts, clusters = np.zeros(count, dtype_of("its::FoundTrack")), clusters.astype(np.int32)
    with backend.pool.level():
        tracks, is_good = backend.empty_table(count, TRACK), backend.empty(count, np.int32)
        numbers = clusters.ravel(), clusters.max(axis=1), np.array([count], np.int32)
        found = FoundTracks(backend.empty(count, starts.dtype), *map(backend.upload, numbers))
        inputs = found, backend.upload(np.arange(count, dtype=np.int32)), backend.lend(points), setup, 0
        for _ in range(_ROUNDS):
            starts["curvature"] = q2pt * model["curvature_per_q2pt"]
            backend.upload_into(found.tracks, starts)
            backend.kernels("its").fit_tracks(count, *inputs, tracks, is_good, new_tallies(backend))
            has_failed = backend.download(is_good) == 0
            q2pt = np.where(has_failed, q2pt, backend.download(tracks["inner"]["q2pt"]))
        backend.fetch_rows(tracks, on_host := Table.empty(count, TRACK))
        backend.wait()
    fitted = np.asarray(on_host)
    for name in "inner", "outer", "chi2":
        fitted[name][has_failed] = np.nan
    return fitted
