"""Opens truth of any kind: truth.npz, or the kinematics of O2's simulation."""

from pathlib import Path

from o2flow.errors import UserError
from o2flow.io.root.reading import is_root_file
from o2flow.simulation.o2_truth import O2Truth
from o2flow.simulation.sample_truth import SampleTruth
from o2flow.simulation.truth_names import TRUTH_NAMES, find_truth
from o2flow.simulation.truth_source import TruthSource


def open_truth(path: Path, thinned: bool = True) -> TruthSource:
    """Of a file, or of a sample's folder. No file stays open.

    Unless O2's kinematics are thinned, the MC tables get every particle of the transport.
    """
    file = find_truth(path) if path.is_dir() else path
    if file is None:
        raise UserError(f"{path} has no truth: none of {', '.join(TRUTH_NAMES)} is there")
    return O2Truth(file, thinned) if is_root_file(file) else SampleTruth(file)
