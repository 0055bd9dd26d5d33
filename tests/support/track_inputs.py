"""States, field maps, and a fine integration of the Lorentz force that shares nothing with the package."""

import itertools

import numpy as np

from o2flow.track.field import Field
from o2flow.track.state import TRACK_STATE

PARAMETERS = ("y", "z", "snp", "tgl", "q2pt")
SIGMAS = np.array([0.05, 0.05, 1e-3, 1e-3, 0.02])
LOWER = np.tril_indices(5)
C = 0.299792458e-3  # GeV per kG cm
# The powers of x, y and z in each term of a map: 1, x, y, z, xx, xy, ...
POWERS = [
    tuple(term.count(axis) for axis in "xyz")
    for order in range(4)
    for term in itertools.combinations_with_replacement("xyz", order)
]


def states_of(count=1, sigmas=SIGMAS, **columns):
    states = np.zeros(count, TRACK_STATE)
    states["cov"] = np.diag(np.square(sigmas))[LOWER]
    for name, values in columns.items():
        states[name] = values
    return states


def random_states(count, seed=1, x=40):
    """With pT from 0.5 GeV, and full covariances."""
    rng = np.random.default_rng(seed)
    limits = {"alpha": 3, "y": 5, "z": 20, "snp": 0.15, "tgl": 0.8, "q2pt": 2}
    states = states_of(count, x=x, **{name: rng.uniform(-limit, limit, count) for name, limit in limits.items()})
    roots = SIGMAS[:, None] * rng.normal(size=(count, 5, 10)) / np.sqrt(10)
    states["cov"] = (roots @ roots.swapaxes(1, 2))[:, *LOWER]
    return states


def parameters(states):
    return np.stack([states[name] for name in PARAMETERS], axis=-1).astype(float)


def matrices(states):
    full = np.zeros((len(states), 5, 5))
    full[:, *LOWER] = full[:, *LOWER[::-1]] = states["cov"]
    return full


def misfit(found, expected):
    """The largest difference of two covariances, in units of the errors."""
    sigmas = np.sqrt(np.diagonal(expected, axis1=-2, axis2=-1))
    return np.abs((found - expected) / (sigmas[..., None] * sigmas[..., None, :])).max()


def map_text(cells):
    lines = ["# made for a test", ""]
    for cell in np.ndindex(cells.shape[:3]):
        lines += ["#a cell", f"{cell[0]} {cell[1]} {cell[2]} 20"]
        lines += [" ".join(f"{term:.8e}" for term in terms) for terms in cells[cell]]
    return "\n".join(lines) + "\n"


def mapped_field(path, terms, current=30_000):
    """From the terms of each cell, or from one [component, term] for all."""
    path.write_text(map_text(np.broadcast_to(terms, (5, 22, 4, 3, 20))))
    return Field.from_map(path, current)


def smooth_terms(variation, transverse=(0, 0), seed=2):
    """Each term changes a component by about `variation` kG in 250 cm."""
    terms = np.random.default_rng(seed).normal(size=(3, 20)) * variation / 250.0 ** np.sum(POWERS, axis=1)
    terms[:, 0] = (*transverse, 5.00675)
    return terms


def polynomial(terms):
    return lambda x, y, z: np.einsum("ct,t...->c...", terms, [x**i * y**j * z**k for i, j, k in POWERS])


def solenoid(x, y, z):
    """At 30 kA."""
    x, y, z = x / 250, y / 250, z / 250
    outward = -(-0.0037 / 2 - 0.0971 * z)
    return np.array([outward * x, outward * y, 5.0079 - 0.0037 * z - 0.0971 * (z**2 - (x**2 + y**2) / 2)])


def turned(vector, angle):
    x, y, z = vector
    return np.array([x * np.cos(angle) - y * np.sin(angle), x * np.sin(angle) + y * np.cos(angle), z])


def integrated(field, values, start, end, steps=200):
    """Runge-Kutta in x, from the parameters [..., 5] on one plane (x, alpha) to those on another."""
    (x, alpha), (end_x, end_alpha), (y, z, snp, tgl, q2pt) = start, end, np.moveaxis(values, -1, 0)
    place = turned(np.broadcast_arrays(x, y, z), alpha - end_alpha)
    momentum = turned([np.sqrt(1 - snp**2), snp, tgl], alpha - end_alpha) / np.abs(q2pt)

    def rates(state):
        b = turned(field(*turned(state[:3], end_alpha)), -end_alpha)
        return np.concatenate([state[3:], np.sign(q2pt) * C * np.cross(state[3:], b, axis=0)]) / state[3]

    state, step = np.concatenate([place, momentum]), (end_x - place[0]) / steps
    for _ in range(steps):
        first = rates(state)
        second = rates(state + step / 2 * first)
        third = rates(state + step / 2 * second)
        state = state + step / 6 * (first + 2 * second + 2 * third + rates(state + step * third))
    pt = np.hypot(state[3], state[4])
    return np.stack([state[1], state[2], state[4] / pt, state[5] / pt, np.sign(q2pt) / pt], axis=-1)


def carried_errors(function, states, step=1e-3):
    """The covariance of function(parameters), by central differences."""
    shifts = step * np.diag(SIGMAS)[:, None]
    differences = function(parameters(states) + shifts) - function(parameters(states) - shifts)
    jacobian = np.moveaxis(differences, 0, -1) / (2 * step * SIGMAS)
    return jacobian @ matrices(states) @ jacobian.swapaxes(1, 2)
