import pytest
from late_backend import LateBackend, in_a_stream
from tpc_inputs import decoder_like_o2, rough_input

from o2flow.compute.cpu import CpuBackend
from o2flow.compute.host_memory import HostBuffer, in_a_map
from o2flow.compute.overlap import Overlap
from o2flow.errors import UserError
from o2flow.tpc.clusters import first_difference
from o2flow.tpc.codec.compressed import CompressedClusters


def test_overlap_changes_no_bit_and_a_bad_timeframe_fails_alone(overlapping_backend):
    inputs = [CompressedClusters(in_a_map(rough_input(seed, 100 + 300 * (seed % 4)).message)) for seed in range(9)]
    damaged = {2: "rowA", 4: "rowDiffA"}
    for number, name in damaged.items():
        inputs[number].arrays[name][3] = 200
    decoders, room = Overlap(overlapping_backend, decoder_like_o2), HostBuffer()

    for number, finish in enumerate(in_a_stream(decoders, [lambda d, one=one: d.start(one) for one in inputs])):
        if number in damaged:
            with pytest.raises(UserError, match=rf"{damaged[number]}\[3\] is 200"):
                finish(room.take)
        else:
            alone, _ = decoder_like_o2(CpuBackend()).decode(inputs[number])
            assert first_difference({"overlapped": finish(room.take)[0], "alone": alone}) is None
    assert len(decoders.backends) == 3


def test_the_start_never_waits_and_a_late_refusal_leaves_no_copy_running():
    backend, damaged = LateBackend(), rough_input(1)
    damaged.arrays["rowDiffA"][0] = 200
    finish = decoder_like_o2(backend).start(damaged)
    assert backend.waits == 0
    with pytest.raises(UserError, match="rowDiffA"):
        finish(HostBuffer().take)
    assert not backend.queue


def test_a_timeframe_that_outgrows_the_arena_gets_no_block_beyond_the_limit():
    small, large, unlimited = rough_input(1, 1500), rough_input(2, 3000), CpuBackend()
    expected, _ = decoder_like_o2(unlimited).decode(large)
    backend = CpuBackend(1, unlimited.pool.peak)
    decoder = decoder_like_o2(backend)
    for _ in range(2):
        decoder.decode(small)
    assert 0 < backend.pool.capacity < backend.pool.limit

    assert first_difference({"limited": decoder.decode(large)[0], "unlimited": expected}) is None
    assert backend.pool.capacity == backend.pool.limit
