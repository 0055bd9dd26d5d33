"""Where truth lies. Commands ask this as they start, so it needs no NumPy."""

from pathlib import Path

TRUTH_FILE_NAME, CONTEXT_FILE_NAME, KINEMATICS_SUFFIX = "truth.npz", "collisioncontext.root", "_Kine.root"
TRUTH_NAMES = (TRUTH_FILE_NAME, CONTEXT_FILE_NAME, f"o2sim{KINEMATICS_SUFFIX}")


def find_truth(folder: Path) -> Path | None:
    return next((folder / name for name in TRUTH_NAMES if (folder / name).exists()), None)
