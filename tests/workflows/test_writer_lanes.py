from pipes import succeed

import numpy as np

from o2flow.its.files.track_file import read_tracks
from o2flow.simulation.options import SimulationOptions
from o2flow.simulation.sample import write_sample


def test_lanes_of_a_writer_share_the_timeframes_out_among_their_files(tmp_path):
    write_sample(tmp_path, SimulationOptions(beam_type="pp", timeframes=3, events=5, seed=5))
    pipe = "o2flow-its-cluster-reader-workflow | o2flow-its-reco-workflow --clusters-from-upstream --root-layout o2"

    succeed(tmp_path, pipe)
    assert "3 read, 3 written" in succeed(tmp_path, f"{pipe} --pipeline its-track-writer:2")

    whole = list(read_tracks(tmp_path / "o2trac_its.root"))
    for lane in range(2):
        assert (tmp_path / f"o2_its_irframe_{lane + 1}of2.root").exists()
        for own, expected in zip(read_tracks(tmp_path / f"o2trac_its_{lane + 1}of2.root"), whole[lane::2], strict=True):
            assert own.tf_counter == expected.tf_counter
            assert len(own.labels)
            assert np.array_equal(own.reconstruction.tracks, expected.reconstruction.tracks)
