"""Each CPU build has another number of lanes, and other instructions for them."""

import numpy as np
import pytest
from tpc_inputs import decoder_like_o2, rough_input

from o2flow.tpc.clusters import NativeClusters, Tracks, first_difference
from o2flow.tpc.codec.conditions import Conditions
from o2flow.tpc.codec.encoder import Encoder

# Where a looper turns, a field of 0 makes NaN, and one of 1e-19 overflows.
FIELDS = [-5.00668, 0, 1e-19, 100]


@pytest.mark.parametrize("bz", FIELDS)
@pytest.mark.parametrize(("modes", "max_time_bin"), [(7, 0), (5, 14257)])
def test_every_build_decodes_to_the_same_bits(builds, bz, modes, max_time_bin):
    compressed = rough_input(2, 3001, modes, Conditions(bz, max_time_bin))
    plain, report = decoder_like_o2(builds.pop("baseline")).decode(compressed)
    assert report.dropped > 0
    for name, backend in builds.items():
        assert first_difference({name: decoder_like_o2(backend).decode(compressed)[0], "baseline": plain}) is None


@pytest.mark.parametrize("bz", FIELDS)
def test_every_build_encodes_to_the_same_bytes(builds, simulated_tpc, bz):
    truth, tracks = simulated_tpc
    native = NativeClusters(truth.message, Conditions(bz, 0))
    turns = np.cumsum(np.random.default_rng(1).random(len(tracks.legs)) < 0.02).astype(np.uint8)
    jumping = Tracks(tracks.q2pt[::-1], tracks.lengths, np.roll(tracks.clusters, 20), turns)
    first, *others = (Encoder(backend).encode(native, jumping) for backend in builds.values())
    assert len(tracks.lengths) < first.header.attached < len(tracks.clusters)
    for other in others:
        np.testing.assert_array_equal(other.message, first.message)
    for backend in builds.values():
        assert first_difference({"decoded": decoder_like_o2(backend).decode(first)[0], "given": native}) is None
