"""Finds the built-in TOML files, and users' detectors."""

import os
import tomllib
from pathlib import Path
from typing import Any

from o2flow.configs.detector import Detector, Layer, Material
from o2flow.configs.detector_file import read_detector
from o2flow.errors import UserError, did_you_mean

__all__ = ["Detector", "Layer", "Material", "load_config", "load_detector"]

_FOLDER = Path(__file__).parent


def load_config(name: str) -> dict[str, Any]:
    return tomllib.loads((_FOLDER / f"{name}.toml").read_text(encoding="utf-8"))


def load_detector(name: str | os.PathLike[str] = "its2") -> Detector:
    """The name of a shipped detector, in any letter case, or the path of a TOML file."""
    shipped = {file.stem: file for file in sorted(_FOLDER.glob("detectors/*.toml"))}
    if isinstance(name, str):
        if file := shipped.get(name.lower().replace(" ", "")):
            return read_detector(file)
        if not os.path.lexists(name):
            raise UserError(
                f"the detector '{name}' is neither a file nor one of {', '.join(shipped)}.{did_you_mean(name, shipped)}"
            )
    return read_detector(Path(name))
