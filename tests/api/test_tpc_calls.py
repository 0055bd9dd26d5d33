"""TpcCodec, and the readers of both forms of TPC clusters."""

from dataclasses import replace

import numpy as np
import pytest
from ctf_inputs import CODEC, tpc_timeframe
from tpc_inputs import with_dropped_clusters

import o2flow
from o2flow.ctf.file_writer import CtfTimeframe, write_ctf
from o2flow.ctf.tpc import encode_tpc
from o2flow.dpl import Timing
from o2flow.simulation.sample import SimulationOptions
from o2flow.simulation.tpc_sample import write_tpc_sample

COLUMNS = ("counts", "time_flags", "pad", "sigma_time", "sigma_pad", "q_max", "q_tot")


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    write_tpc_sample(folder := tmp_path_factory.mktemp("tpc"), SimulationOptions(tpc_clusters=20_000, bz=2))
    return folder


@pytest.fixture
def truth(sample):
    return next(o2flow.read_tpc_clusters(sample / "tpc-true-clusters.root"))


def differences(one, other):
    return [name for name in COLUMNS if not np.array_equal(getattr(one, name), getattr(other, name))]


def test_a_file_decodes_to_its_truth_which_encodes_to_the_file(sample, truth, tmp_path):
    codec, (stored,) = o2flow.TpcCodec(), o2flow.read_tpc_compressed(sample / "tpc-compclusters.root")

    decoded, encoded = codec.decode(stored), o2flow.TpcCodec(keys={"GPU_rec_tpc.compressionTypeMask": 7}).encode(truth)
    np.savez(tmp_path / "own.npz", **encoded)

    assert (decoded.counts.shape, len(decoded.pad), decoded.bz) == ((36, 152), 20_000, 2)
    assert not differences(decoded, truth)
    assert encoded["nAttachedClusters"] > 5000
    assert all(np.array_equal(encoded[name], stored[name]) for name in stored)
    assert not differences(codec.decode(np.load(tmp_path / "own.npz")), truth)
    assert not differences(codec.decode(next(o2flow.read_tpc_compressed(tmp_path / "own.npz"))), truth)
    assert not differences(decoded, truth)  # later calls have left it alone


def test_clusters_in_wider_types_and_without_tracks_come_back_exactly(truth):
    given = o2flow.TpcClusters(**{name: getattr(truth, name).astype(np.int64) for name in COLUMNS})
    given.q_tot[:] += 1  # truncation would lose this
    codec, like_o2 = o2flow.TpcCodec(), o2flow.TpcCodec(keys={"GPU_rec_tpc.compressionTypeMask": 7})

    decoded = codec.decode(codec.encode(given))

    assert not differences(decoded, given)
    assert decoded.bz is None
    assert differences(codec.decode(like_o2.encode(given)), given) == ["q_tot"]


def test_dropped_clusters_are_counted_and_more_than_one_in_10000_are_refused():
    trace, damaged = (with_dropped_clusters(2, clusters).members() for clusters in (20_000, 19_999))
    codec = o2flow.TpcCodec()
    for total in 2, 4:
        with pytest.warns(UserWarning, match=rf"2 clusters are dropped.*\({total} in all\)"):
            assert len(codec.decode(trace).pad) == 19_998
    with pytest.raises(o2flow.UserError, match=r"drops 2 of its 19,999 .* damaged.* -5.00668 kG \(from the data\)"):
        o2flow.TpcCodec().decode(damaged)
    with pytest.warns(UserWarning, match="2 clusters are dropped"):
        assert len(o2flow.TpcCodec(allow_dropped_clusters=True).decode(damaged).pad) == 19_997


def test_a_wrong_field_in_a_key_is_named_as_a_cause(truth):
    unrecorded = o2flow.TpcCodec().encode(truth) | {"solenoidBz": -1e6}
    with pytest.raises(o2flow.UserError, match=r"-5 kG \(from GPU_global.solenoidBzNominalGPU\)"):
        o2flow.TpcCodec(keys={"GPU_global.solenoidBzNominalGPU": -5}).decode(unrecorded)


def test_cupy_arrays_stay_on_their_gpu_and_give_the_same(truth, gpu, host_traffic):
    import cupy

    tracks = o2flow.TpcTracks(**{name: cupy.asarray(values) for name, values in vars(truth.tracks).items()})
    on_gpu = replace(truth, tracks=tracks, **{name: cupy.asarray(getattr(truth, name)) for name in COLUMNS})
    codec = o2flow.TpcCodec(device=gpu)

    encoded = codec.encode(on_gpu)

    assert all(np.array_equal(encoded[name], values) for name, values in o2flow.TpcCodec().encode(truth).items())
    arrays = {name: cupy.asarray(values) for name, values in encoded.items()}
    assert not differences(codec.decode(arrays), truth)
    assert len(truth.tracks.lengths) in host_traffic
    assert not {len(truth.pad), 12 * len(truth.pad), len(encoded["qTotU"]), len(encoded["padResA"])} & set(host_traffic)
    with pytest.raises(o2flow.UserError, match=r"rowDiffA\[0\] is 200"):
        codec.decode(arrays | {"rowDiffA": cupy.full_like(arrays["rowDiffA"], 200)})


def test_a_ctf_file_gives_its_compressed_clusters(tmp_path):
    write_ctf(tmp_path / "ctf.root", [CtfTimeframe(Timing(0), [encode_tpc(CODEC, tpc_timeframe())])])

    (members,) = o2flow.read_tpc_compressed(tmp_path / "ctf.root")

    assert all(np.array_equal(members[name], values) for name, values in tpc_timeframe().compressed.members().items())


def test_bad_input_is_refused(truth):
    codec = o2flow.TpcCodec()
    encoded = codec.encode(truth)
    for call, cause in [
        (lambda: codec.decode({}), "it lacks nTracks"),
        (lambda: codec.decode(encoded | {"qTotA": encoded["qTotA"][1:]}), "qTotA has .* values"),
        (lambda: codec.decode(encoded | {"rowA": encoded["rowA"] | 255}), "must be below 152"),
        (lambda: codec.encode(replace(truth, counts=truth.counts.T)), "must have the shape"),
        (lambda: codec.encode(replace(truth, pad=truth.pad[1:])), "pad must have 20,000 values"),
        (lambda: codec.encode(replace(truth, bz=None)), "does not record its solenoidBz"),
        (lambda: codec.encode(replace(truth, bz="five")), "bz holds"),
        (lambda: codec.encode(replace(truth, tracks=replace(truth.tracks, lengths=[1]))), "the lengths of 1"),
        (lambda: o2flow.TpcCodec(keys={"GPU_proc.typo": 1}), "Inexistant"),
    ]:
        with pytest.raises(o2flow.UserError, match=cause):
            call()
