"""The real devices write the same with several timeframes in flight."""

import re
from pathlib import Path
from pipes import succeed

import pytest
import uproot
from tpc_inputs import rough_input

from o2flow.its.files.cluster_file import ClusterFile, ClusterWriter
from o2flow.its.records import Clusters
from o2flow.simulation.sample import SimulationOptions, write_sample
from o2flow.tpc.files.compressed_file import write_flat

# The pause lets the reader get ahead.
USE_LATE_BACKEND = f"""
import sys, time
sys.path.append({str(Path(__file__).parents[1] / "support")!r})
from late_backend import LateBackend
from o2flow.compute import backends

class SlowBackend(LateBackend):
    def wait(self):
        time.sleep(0.05)
        super().wait()

backends.CpuBackend = SlowBackend
"""
ITS = "o2flow-its-cluster-reader-workflow --loop 2 | o2flow-its-reco-workflow --clusters-from-upstream"
TPC = "o2flow-tpc-reco-workflow --input-type compressed-clusters --output-type clusters --infile x.flat --loop 8"
TPC += " --allow-dropped-clusters"


@pytest.fixture(params=["late", "gpu"])
def overlapping(request, tmp_path):
    """The options that put a device on a back end which overlaps."""
    if request.param == "gpu":
        return f"--gpu-device {request.getfixturevalue('gpu')}"
    (tmp_path / "late").mkdir()
    (tmp_path / "late/sitecustomize.py").write_text(USE_LATE_BACKEND)
    return f"--environment PYTHONPATH={tmp_path}/late"


def columns(path, tree):
    with uproot.open(path) as file:
        return {name: [entry.tobytes() for entry in values] for name, values in file[tree].arrays(library="np").items()}


@pytest.mark.parametrize(
    "keys", ["", "ITSCATrackerParam.dropTFUponFailure=1;ITSCATrackerParam.cellsPerClusterLimit=0.001"]
)
def test_the_tracker(tmp_path, overlapping, keys):
    write_sample(tmp_path, SimulationOptions(timeframes=3, events=60))
    with ClusterFile(tmp_path / "o2clus_its.root") as file:
        first, second = file.read(0), file.read(1)
    with ClusterWriter(tmp_path / "o2clus_its.root") as writer:  # the last is empty, and so below any limit
        for clusters in (first, second, Clusters(*(array[:0] for array in vars(first).values()))):
            writer.write(clusters)
    pipe = f"{ITS} --tracking-mode async --configKeyValues '{keys}'"
    succeed(tmp_path, f"{pipe} --outfile alone.root")

    log = succeed(tmp_path, f"{pipe} {overlapping}")

    assert f"At most {3 if 'late' in overlapping else 5} timeframe(s) are on the GPU at a time" in log
    assert "late" not in overlapping or "pulled" * 3 in "".join(re.findall("Tracker (pulled|pushed)", log))
    assert re.findall(r"Timeframe (\d+): .*Dropping", log) == list("013467" if keys else "")
    assert ("3 written, 6 dropped" if keys else "9 written, 0 dropped") in log
    assert columns(tmp_path / "o2trac_its.root", "o2sim") == columns(tmp_path / "alone.root", "o2sim")


@pytest.mark.parametrize(
    ("option", "line"),
    [
        ("", "At most 3 timeframe(s) are on the GPU at a time\n"),
        ("--max-restarts 1", "At most 1 timeframe(s)"),
        ("--configKeyValues GPU_proc.forceMemoryPoolSize=90000000", "1 timeframe(s) are on the GPU at a time, within"),
    ],
)
def test_the_decoder(tmp_path, overlapping, option, line):
    write_flat(tmp_path / "x.flat", rough_input(1, 2000))
    succeed(tmp_path, f"{TPC} --outfile alone.root")

    assert line in succeed(tmp_path, f"{TPC} {overlapping} {option}")
    assert columns(tmp_path / "tpc-native-clusters.root", "tpcrec") == columns(tmp_path / "alone.root", "tpcrec")
