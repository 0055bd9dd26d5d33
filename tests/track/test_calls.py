"""The calls on arrays: what they take, and that their bits depend on nothing else."""

import awkward
import numpy as np
import pytest
from track_inputs import mapped_field, random_states, smooth_terms

import o2flow
from o2flow.compute.backends import open_backend
from o2flow.messages.table import Table
from o2flow.track import propagator

MATERIAL = [(1.8, 1.9, 0.002, 0.15), (44.9, 46, 0.038, 1.6), (85, 247, 0.006, 0.19)]
STATES = random_states(301)
STATES["q2pt"][::3] *= 5  # Some of these stop or turn back.
UNIFORM = o2flow.Field.uniform(5)


@pytest.fixture(scope="module")
def fields(tmp_path_factory):
    terms = smooth_terms(0.05) + np.random.default_rng(7).normal(0, 1e-3, (5, 22, 4, 3, 1)) * (np.arange(20) == 0)
    mapped = mapped_field(tmp_path_factory.mktemp("map") / "map.txt", terms)
    return [o2flow.Field.uniform(0), UNIFORM, o2flow.Field.solenoid(-12_000), mapped]


def all_bits(backend, fields, rows=slice(None)):
    states, bits = STATES[rows], []
    y = states["y"][:, None] + np.where(states["tgl"][:, None] > [0, 1, 0.5], np.nan, [0.1, 0.3, -0.2])
    points = {"alpha": states["alpha"][:, None], "x": [43, 47, 60], "y": y, "z": states["z"][:, None]}
    for field in fields:
        carrier = propagator.Propagator(backend, field, "kaon", MATERIAL)
        for result in (
            carrier.to_plane(states, 200, states["alpha"] + 0.2),
            carrier.to_radius(states, 255),
            carrier.to_point(states, 0.1, -0.2, 3, [1e-4, 1e-5, 2e-4, 0, 0, 3e-4]),
            carrier.fit(states, points | {"variance_y": 1, "variance_z": 25}, 9),
            carrier.field_at(60 * states["y"], 90 * states["alpha"], 15 * states["z"]),
        ):
            assert (result.failures == 0).any()
            bits += [result.values.view((np.uint32, result.values.itemsize // 4)), result.failures[:, None]]
    return np.hstack(bits)


def test_a_gpu_gives_the_bits_of_the_cpu(gpu, fields):
    assert np.array_equal(all_bits(open_backend(gpu), fields), all_bits(open_backend("cpu"), fields))


def test_cupy_states_stay_on_their_gpu_and_give_the_same(gpu, host_traffic):
    import cupy

    carrier = o2flow.Propagator(UNIFORM, material=MATERIAL, device=gpu)
    on_host = {name: STATES[name] for name in STATES.dtype.names} | {"snp": np.append(2, STATES["snp"][1:])}
    on_gpu = {name: cupy.asarray(values) for name, values in on_host.items()}
    points = {"alpha": STATES["alpha"][:, None], "x": [43], "y": STATES["y"][:, None], "z": STATES["z"][:, None]}
    for call in (
        lambda states: carrier.to_plane(states, 200),
        lambda states: carrier.to_radius(states, 255),
        lambda states: carrier.to_point(states, 0.1, states["y"], 3),
        lambda states: carrier.fit(states, points | {"variance_y": 1, "variance_z": 25}),
        lambda states: carrier.field_at(states["x"], 0, states["z"]),
    ):
        expected = call(on_host)
        host_traffic.clear()
        found = call(on_gpu)
        assert (found.values.tobytes(), found.counts) == (expected.values.tobytes(), expected.counts)
        assert set(host_traffic) == {len(STATES)}  # of the failures


def test_every_build_gives_the_same_bits(builds, fields):
    first, *others = (all_bits(backend, fields) for backend in builds.values())
    assert all(np.array_equal(first, other) for other in others)


def test_a_track_does_not_depend_on_its_neighbours_or_the_batches(backend, fields, monkeypatch):
    whole, rows = all_bits(backend, fields), np.random.default_rng(8).permutation(len(STATES))[:100]
    monkeypatch.setattr(propagator, "_BYTES_AT_ONCE", 1000)
    assert np.array_equal(all_bits(backend, fields, rows), whole[rows])


def test_states_come_in_any_container_and_results_are_states():
    carrier = o2flow.Propagator(UNIFORM, particle="proton", material=MATERIAL)
    columns = {name: STATES[name].astype(float) for name in STATES.dtype.names}
    first = carrier.to_point(STATES, 0, 0, 0)
    for states in (columns | {"x": 40}, awkward.Array(columns), Table.of(STATES)):
        assert carrier.to_point(states, 0, 0, 0).values.tobytes() == first.values.tobytes()
    outer = carrier.to_radius(STATES, 100)
    assert outer.counts
    assert carrier.to_plane(outer.values, 100).counts == {o2flow.TrackFailure.BAD_INPUT: sum(outer.counts.values())}
    assert carrier.to_radius(STATES[:0], 5).values.shape == (0,)


POINTS = {"alpha": 0, "x": 50, "y": np.zeros((301, 1)), "z": 0, "variance_y": 1, "variance_z": 1}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: o2flow.Propagator(5), "must be a Field"),
        (lambda _: o2flow.Propagator(UNIFORM, particle="quark"), "one of electron, muon, pion"),
        (lambda _: o2flow.Propagator(UNIFORM, device="tpu"), "device must be one of"),
        (lambda _: o2flow.Propagator(UNIFORM, material=[1, 2, 3, 4]), "must be rows of"),
        (lambda _: o2flow.Propagator(UNIFORM, material=[(1, 2, 0, 0), (3, 3, 0.1, 0.1)]), "shell 1 .* thicker"),
        (lambda _: o2flow.Propagator(UNIFORM, material=[(1, 2, -0.1, 0)]), "shell 0 .* from 0 to"),
        (lambda carrier: carrier.to_radius(STATES[["x", "y"]], 5), "the states have no column alpha"),
        (lambda carrier: carrier.to_radius(None, 5), "the states have no column x"),
        (lambda carrier: carrier.to_radius(STATES, [5, 6]), r"must have the shape \(301,\), not \(2,\)"),
        (lambda carrier: carrier.to_radius(STATES, "5"), "not numbers"),
        (lambda carrier: carrier.to_radius(STATES, np.ma.masked), "masked values"),
        (lambda carrier: carrier.to_point(STATES, 0, 0, 0, cov=1), r"cov of the points must have the shape \(301, 6\)"),
        (lambda carrier: carrier.fit(STATES, POINTS | {"y": np.zeros(301)}), "a row for each of 301 tracks"),
        (lambda carrier: carrier.fit(STATES, POINTS | {"z": np.zeros(301)}), r"z of the points must have the shape"),
        (lambda carrier: carrier.fit(STATES, POINTS, np.nan), "max_chi2 must be a number above 0"),
    ],
)
def test_a_bad_argument_is_refused(call, message):
    with pytest.raises(o2flow.UserError, match=message):
        call(o2flow.Propagator(UNIFORM))
