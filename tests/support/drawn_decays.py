"""Decays drawn without the tracker, with exactly the errors that their tracks state, and the search for V0s on them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from drawn_tracks import CLOCK, DETECTOR, draw

from o2flow.barrel.its_tracks import uploaded_its_tracks
from o2flow.barrel.primary.settings import primary_settings
from o2flow.barrel.primary.vertexer import PrimaryVertexer
from o2flow.barrel.shells import shells_of
from o2flow.barrel.v0.finder import V0Finder
from o2flow.barrel.v0.settings import v0_settings
from o2flow.its.records import empty_reconstruction, with_ranges
from o2flow.messages.table import Table
from o2flow.track.state import CURVATURE_PER_Q2PT_AND_KG, HYPOTHESES, TRACK_STATE

ELECTRON, PION, PROTON = (HYPOTHESES[name].mass for name in ("electron", "pion", "proton"))
# The mass, and those of the positive and the negative daughter.
KINDS = {
    "k0s": (0.497611, PION, PION),
    "lambda": (1.115683, PROTON, PION),
    "antilambda": (1.115683, PION, PROTON),
    "photon": (4.5 * ELECTRON, ELECTRON, ELECTRON),
}
ERRORS = {"y": 5e-4, "z": 5e-4, "snp": 1e-3, "tgl": 1e-3, "q2pt": 0.03}  # The last is relative.


class Decays(NamedTuple):
    point: np.ndarray  # [decay, axis]
    momenta: np.ndarray  # [decay, daughter, axis]
    states: np.ndarray  # [decay, daughter], like the next
    layers: np.ndarray


def draw_decays(kind, origins, radii, bz=-5.0, seed=1, masses=None, is_exact=False, pt=(0.8, 3)):
    """They fly so far across the beam. Unless exact, the daughters scatter and lose energy up to their first layer."""
    rng, origins = np.random.default_rng(seed), np.reshape(origins, (-1, 3))
    n, (mass, *daughter_masses) = len(origins), KINDS[kind]
    mass, own = np.broadcast_to(mass if masses is None else masses, n)[:, None], np.array(daughter_masses)
    phi = rng.uniform(0, 2 * np.pi, n)
    aim = np.stack([np.cos(phi), np.sin(phi), rng.uniform(-0.8, 0.8, n)], axis=1)
    point, parent = origins + aim * np.reshape(radii, (-1, 1)), aim * rng.uniform(*pt, (n, 1))
    along = parent / np.linalg.norm(parent, axis=1, keepdims=True)
    across = np.cross(along, rng.normal(size=(n, 3)))
    cosine, energies = rng.uniform(-0.7, 0.7, (n, 1)), (mass**2 + own**2 - own[::-1] ** 2) / (2 * mass)
    at_rest = cosine * along + np.sqrt(1 - cosine**2) * across / np.linalg.norm(across, axis=1, keepdims=True)
    at_rest = (np.sqrt(energies**2 - own**2) * [1, -1])[..., None] * at_rest[:, None]
    energy = np.sqrt(mass**2 + (parent**2).sum(axis=1, keepdims=True))
    boost = ((at_rest * parent[:, None]).sum(axis=2) / (energy + mass) + energies) / mass
    momenta = at_rest + boost[..., None] * parent[:, None]
    return Decays(point, momenta, *_to_first_layer(rng, point, momenta, own, bz, is_exact))


def _to_first_layer(rng, point, momenta, masses, bz, is_exact):
    shape, charge = momenta.shape[:2], np.array([1, -1])
    at, z = np.broadcast_to((point[:, 0] + 1j * point[:, 1])[:, None], shape), point[:, 2:]
    pt, heading = np.hypot(momenta[..., 0], momenta[..., 1]), np.arctan2(momenta[..., 1], momenta[..., 0])
    tgl, layers = momenta[..., 2] / pt, np.zeros(shape, np.int32)
    for number, shell in enumerate(shells_of(DETECTOR, bz)["shells"][:5]):
        meets, k = (abs(at) < shell["radius"]) & (layers == 0), charge / pt * bz * CURVATURE_PER_Q2PT_AND_KG
        for _ in range(5):
            outward = (at * np.exp(-1j * heading)).real
            way = meets * (np.sqrt(abs(outward**2 + shell["radius"] ** 2 - abs(at) ** 2)) - outward)
            at = at + way * np.sinc(k * way / (2 * np.pi)) * np.exp(1j * (heading + k * way / 2))
            z, heading = z + way * tgl, heading + k * way
        secant = np.hypot(1, tgl)
        path = meets * (not is_exact) * (0.5 if number else 1) * secant / abs(np.cos(heading - np.angle(at)))
        p, beta = pt * secant, pt * secant / np.hypot(pt * secant, masses)
        angle = np.sqrt(shell["scattering"] * path) / (beta * p)
        heading, tgl = heading + rng.normal(0, angle) * secant, tgl + rng.normal(0, angle) * secant**2
        loss = path * shell["areal_density"] * np.where(masses > ELECTRON, bethe(p, masses), 1.7e-3) / beta
        pt = np.maximum(p - loss, p / 2) / np.hypot(1, tgl)
        layers = np.where(meets & (number > 0), 0x7F & 0x7F << max(number - 1, 0), layers)
    states = np.zeros(shape, TRACK_STATE)
    states["x"], states["alpha"] = abs(at), np.angle(at)
    exact = {"y": 0, "z": z, "snp": np.sin(heading - np.angle(at)), "tgl": tgl, "q2pt": charge / pt}
    for (name, error), diagonal in zip((ERRORS | {"q2pt": ERRORS["q2pt"] / pt}).items(), (0, 2, 5, 9, 14), strict=True):
        states[name], states["cov"][..., diagonal] = (
            exact[name] + (not is_exact) * rng.normal(0, error, shape),
            error**2,
        )
    return states, layers


def bethe(p, mass):
    """dE/dx in silicon, in GeV cm²/g."""
    beta2 = p**2 / (p**2 + mass**2)
    return 1.53e-4 / beta2 * (np.log(2 * ELECTRON * (p / mass) ** 2 / 173e-9) - beta2)


def with_primaries(decays, decay_frames, positions, frames, sizes, bz=-5.0, spare_room=0, layers=0x7F):
    """A timeframe's tracks, and the rows of the decays' daughters among them."""
    drawn = draw(positions, frames, sizes, bz).result
    primaries = len(drawn.tracks)
    frame = np.append(drawn.tracks["frame"], np.repeat(decay_frames, 2))
    order = np.argsort(frame, kind="stable")
    result = empty_reconstruction(drawn.track_frames, 7, len(frame) + spare_room)
    tracks = np.zeros(len(frame), result.tracks.dtype)
    tracks["frame"], tracks["inner"] = frame, np.append(np.asarray(drawn.tracks["inner"]), decays.states)
    result.tracks[: len(frame)].fill(Table.of(tracks[order]))
    patterns = np.append(np.full(primaries, layers), decays.layers)[order]
    result.track_clusters[: len(frame)] = (patterns[:, None] >> np.arange(7) & 1) - 1
    counts = np.bincount(frame, minlength=len(drawn.track_frames))
    rows = np.argsort(order)[primaries:].reshape(-1, 2)
    return replace(result, track_frames=with_ranges(drawn.track_frames, counts)), rows


class Found(NamedTuple):
    v0s: np.ndarray
    needed: int
    vertices: np.ndarray
    associations: np.ndarray


def find_v0s(backend, result, bz=-5.0, keys=None, room=None):
    vertexer = PrimaryVertexer(backend, primary_settings({}), DETECTOR, bz, None)
    finder = V0Finder(backend, v0_settings({f"svertexer.{k}": str(v) for k, v in (keys or {}).items()}), DETECTOR, bz)

    def rows(table, count):
        target = Table.empty(int(backend.download(count.value)[0]), table.dtype)
        backend.fetch_rows(table[: len(target)], target)
        backend.wait()
        return np.asarray(target)

    with backend.pool.level():
        tracks = uploaded_its_tracks(backend, result, CLOCK)
        collisions = vertexer.run(tracks)
        v0s = finder.run(tracks, collisions, room)
        return Found(
            rows(v0s.table, v0s.count),
            int(backend.download(v0s.needed)[0]),
            rows(collisions.vertices, collisions.count),
            rows(collisions.associations, tracks.count),
        )
