"""Tracks drawn straight from collisions, with exactly the errors that they state, and vertexing on them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from o2flow.barrel.its_tracks import FrameClock, uploaded_its_tracks
from o2flow.barrel.primary.settings import primary_settings
from o2flow.barrel.primary.vertexer import PrimaryVertexer
from o2flow.barrel.shells import shells_of
from o2flow.its.records import FRAME, empty_reconstruction, with_ranges
from o2flow.its.settings import make_settings
from o2flow.messages.table import Table
from o2flow.track.state import CURVATURE_PER_Q2PT_AND_KG, HYPOTHESES

DETECTOR = make_settings(None, "pp", {}).detector
CLOCK = FrameClock(first_orbit=0, length=198)
ERRORS = {"y": 5e-4, "z": 5e-4, "snp": 4e-4, "tgl": 4e-4, "q2pt": 0.01}


class Drawn(NamedTuple):
    result: object
    bz: float
    origin: np.ndarray  # The rest is for each track.
    source: np.ndarray
    pt: np.ndarray
    eta: np.ndarray
    phi: np.ndarray


def draw(positions, frames, sizes, bz=-5.0, seed=1, frame_count=None, late=0.0):
    """`late` is, for each collision, the share of its tracks that lie in the next frame."""
    rng, source = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    frame = np.asarray(frames, int)[source] + (rng.random(len(source)) < np.broadcast_to(late, len(sizes))[source])
    source, frame = source[np.argsort(frame, kind="stable")], np.sort(frame)
    n, origin = len(source), np.reshape(positions, (-1, 3))[source]
    pt = 0.2 + rng.exponential(0.5, n) if bz else np.full(n, 0.6)
    eta, phi, q2pt = rng.uniform(-1, 1, n), rng.uniform(0, 2 * np.pi, n), rng.choice([-1, 1], n) / pt
    at, z, heading, tgl = origin[:, 0] + 1j * origin[:, 1], origin[:, 2], phi, np.sinh(eta)
    k, p = q2pt * bz * CURVATURE_PER_Q2PT_AND_KG, pt * np.cosh(eta)
    for shell, share in zip(shells_of(DETECTOR, bz)["shells"], (1, 0.5), strict=False):
        for _ in range(4):
            outward = (at * np.exp(-1j * heading)).real
            way = np.sqrt(outward**2 + shell["radius"] ** 2 - abs(at) ** 2) - outward
            at, z, heading = at + way * np.exp(1j * (heading + k * way / 2)), z + way * tgl, heading + k * way
        path = share * np.cosh(eta) / np.cos(heading - np.angle(at))
        angle = np.sqrt(shell["scattering"] * path) * np.hypot(p, HYPOTHESES["pion"].mass) / p**2
        heading, tgl = heading + rng.normal(0, angle) * np.cosh(eta), tgl + rng.normal(0, angle) * np.cosh(eta) ** 2

    starts = np.zeros(frame_count or frame.max(initial=0) + 1, FRAME)
    starts["orbit"], starts["bc"] = np.divmod(np.arange(len(starts)) * CLOCK.length, 3564)
    result = empty_reconstruction(starts, 7, n)
    result.tracks.memory[:], states = 0, result.tracks["inner"]
    result.tracks["frame"], states["x"], states["alpha"] = frame, abs(at), np.angle(at)
    exact = {"y": 0, "z": z, "snp": np.sin(heading - np.angle(at)), "tgl": tgl, "q2pt": q2pt if bz else 1 / pt}
    for (name, error), diagonal in zip(ERRORS.items(), (0, 2, 5, 9, 14), strict=True):
        states[name], states["cov"][:, diagonal] = exact[name] + rng.normal(0, error, n), error**2
    result = replace(result, track_frames=with_ranges(starts, np.bincount(frame, minlength=len(starts))))
    return Drawn(result, bz, origin, source, pt, eta, phi)


def downloaded(backend, table):
    backend.fetch_rows(table, rows := Table.empty(len(table), table.dtype))
    backend.wait()
    return np.asarray(rows)


def find_vertices(backend, drawn, keys=None, mean_vertex=None, spare_room=0):
    """The vertices, associations and beam, as records."""
    vertexer = PrimaryVertexer(backend, primary_settings(keys or {}), DETECTOR, drawn.bz, mean_vertex)
    result, count = drawn.result, len(drawn.result.tracks)
    if spare_room:
        roomy = empty_reconstruction(result.track_frames, 7, count + spare_room)
        roomy.tracks[:count].fill(result.tracks)
        roomy.track_clusters[:count] = result.track_clusters
        result = replace(roomy, track_frames=result.track_frames)

    with backend.pool.level():
        found = vertexer.run(uploaded_its_tracks(backend, result, CLOCK))
        vertices = downloaded(backend, found.vertices[: backend.download(found.count.value)[0]])
        per_frame = np.bincount(vertices["frame"], minlength=len(result.track_frames))
        assert (np.diff(backend.download(found.frame_starts)) == per_frame).all()
        return vertices, downloaded(backend, found.associations[:count]), backend.download(found.beam)[0]
