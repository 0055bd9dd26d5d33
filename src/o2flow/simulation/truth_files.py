"""Finds and opens truth of any kind: truth.npz, or the kinematics of O2's simulation."""

from pathlib import Path

from o2flow.errors import UserError
from o2flow.io.root.reading import is_root_file
from o2flow.simulation.o2_context import CONTEXT_FILE_NAME
from o2flow.simulation.o2_kinematics import KINEMATICS_FILE_NAME
from o2flow.simulation.o2_truth import O2Truth
from o2flow.simulation.sample_truth import SampleTruth
from o2flow.simulation.truth import TRUTH_FILE_NAME
from o2flow.simulation.truth_source import TruthSource

_NAMES = (TRUTH_FILE_NAME, CONTEXT_FILE_NAME, KINEMATICS_FILE_NAME)


def find_truth(folder: Path) -> Path | None:
    return next((folder / name for name in _NAMES if (folder / name).exists()), None)


def open_truth(path: Path, thinned: bool = True) -> TruthSource:
    """Of a file, or of a sample's folder. No file stays open.

    Unless O2's kinematics are thinned, the MC tables get every particle of the transport.
    """
    file = find_truth(path) if path.is_dir() else path
    if file is None:
        raise UserError(f"{path} has no truth: none of {', '.join(_NAMES)} is there")
    return O2Truth(file, thinned) if is_root_file(file) else SampleTruth(file)
