"""The time-bin cut, and the conditions that old data does not record."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tpc_inputs import NOMINAL, by_row, compressed_of, decoder_like_o2, rough_input, with_dropped_clusters

import o2flow
from o2flow.compute.cpu import CpuBackend
from o2flow.errors import UserError
from o2flow.tpc.codec.conditions import Conditions
from o2flow.tpc.codec.decoder import Decoder, Steering
from o2flow.tpc.files.condition_files import (
    SYNC_SIGNAL,
    SyncSignal,
    last_time_bin,
    parse_sync_signal,
    write_sync_signal,
)
from o2flow.tpc.keys import CUT_KEY


def check_cut(decoder, compressed, time_bin):
    whole, plain = decoder.decode(compressed)
    native, report = decoder.decode(compressed, steering=Steering(time_bin))
    kept = {row: [one for one in listed if one[0] % 2**24 / 64 < time_bin] for row, listed in by_row(whole).items()}
    assert by_row(native) == {row: listed for row, listed in kept.items() if listed}
    assert (report.cut, report.dropped) == (len(whole.clusters) - len(native.clusters), plain.dropped)
    assert (plain.cut, "time-bin cut" in plain.milliseconds) == (0, False)
    return report.cut


@pytest.mark.parametrize("time_bin", [1, 14192, 2**17])
def test_the_cut_leaves_out_the_clusters_from_its_time_bin_on(backend, time_bin):
    assert check_cut(decoder_like_o2(backend), rough_input(5, 500), time_bin) > 0


@settings(max_examples=30)
@given(st.lists(st.lists(st.integers(0, 200), max_size=6), max_size=4), st.sampled_from([1, 2, 3, 4, 2**31 - 1]))
def test_the_cut_is_exact_at_its_edge(rows, time_bin):
    times = [time for row in rows for time in row]
    compressed = compressed_of(0, nSliceRowClusters=list(map(len, rows)), timeDiffU=times, flagsU=[255] * len(times))
    assert check_cut(Decoder(CpuBackend()), compressed, time_bin) == sum(time >= 64 * time_bin for time in times)


def test_the_array_call_obeys_the_key_and_marks_saturated_clusters():
    compressed = compressed_of(0, nSliceRowClusters=[3], timeDiffU=[1, 63, 64], qTotU=[25599, 25600, 9])
    with pytest.warns(UserWarning, match="the time-bin cut leaves out 1 clusters"):
        clusters = o2flow.TpcCodec(keys={CUT_KEY: 1}).decode(compressed.members())
    assert (clusters.q_tot.tolist(), clusters.is_saturated.tolist()) == ([25599, 25600], [False, True])


def test_the_signal_comes_in_every_tenth_timeframe_but_the_first(tmp_path):
    write_sync_signal(tmp_path, SyncSignal(10, 14192))
    signal = parse_sync_signal(SYNC_SIGNAL.file_in(tmp_path).read_bytes())
    assert {counter: cut for counter in range(32) if (cut := signal.cut_of(counter))} == dict.fromkeys(
        (11, 21, 31), 14192
    )
    assert not any(off.cut_of(counter) for off in (SyncSignal(0, 9), SyncSignal(10, -1)) for counter in range(32))


def test_the_data_comes_before_the_keys_and_those_before_the_run():
    of_run = Steering(of_run=Conditions(2.0, last_time_bin(128)))

    def used(recorded, configured):
        compressed = compressed_of(7, recorded, nTrackClusters=np.array([1]))
        return Decoder(CpuBackend(), configured).decode(compressed, steering=of_run)[0].conditions

    assert used(Conditions(), Conditions()) == Conditions(2.0, 57025)
    assert used(Conditions(), Conditions(bz=1.0)) == Conditions(1.0, 57025)
    assert used(NOMINAL, Conditions()) == NOMINAL
    with pytest.raises(UserError, match=r"2 kG \(from the conditions\)"):
        Decoder(CpuBackend()).decode(with_dropped_clusters(5, 10, Conditions()), steering=of_run)
