"""What O2's keys and options say about the drift and the distortions. It imports no numpy."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from o2flow.configs.keys import Keys
from o2flow.errors import NotSupportedError, UserError
from o2flow.tpc.tracking.drift import FASTEST, LARGEST_OFFSET, PEAKING_US, SLOWEST, TIME_BIN_US

VELOCITY_KEY, OFFSET_KEY, PEAKING_KEY = "TPCGasParam.DriftV", "TPCDetParam.DriftTimeOffset", "TPCEleParam.PeakingTime"
LUMI_GROUP = "TPCCorrMap"
LUMI_DEFAULTS = {"lumiInst": 0.0, "lumiInstFactor": 1.0, "lumiMean": 0.0, "lumiMeanRef": 0.0}
_FIXED = {"TPCDetParam.TPClength": 250.0, "TPCEleParam.ZbinWidth": TIME_BIN_US}

TGL_PATH, LASER_PATH = "TPC/Calib/VDriftTgl", "TPC/Calib/LaserTracks"
MAP_PATH, REFERENCE_PATH = "TPC/Calib/CorrectionMapV2", "TPC/Calib/CorrectionMapRefV2"
DERIVATIVE_PATH = "TPC/Calib/CorrectionMapDerivativeV2"
MC_MAP_PATH, MC_DERIVATIVE_PATH = "TPC/Calib/CorrectionMapMCV2", "TPC/Calib/CorrectionMapDerivativeMCV2"
MAP_PATHS = (MAP_PATH, REFERENCE_PATH, DERIVATIVE_PATH, MC_MAP_PATH, MC_DERIVATIVE_PATH)
PARAMETERS_PATH, M_SHAPE_PATH = "TPC/Calib/CorrMapParam", "TPC/Calib/MShapePotential"
SCALER_PATH, WEIGHTS_PATH = "TPC/Calib/Scaler", "TPC/Calib/ScalerWeights"


class Rate(IntEnum):
    """What the maps are scaled by: O2's --lumi-type."""

    NONE, LUMINOSITY, CURRENTS = range(3)


class Mode(IntEnum):
    """O2's --corrmap-lumi-mode."""

    LINEAR, DERIVATIVE, MC_DERIVATIVE, OFF, STATIC = range(5)


@dataclass(frozen=True)
class CorrectionSettings:
    velocity: float | None  # cm/µs
    offset: float | None  # Time bins, without the shaping.
    peaking: float  # µs
    lumi_keys: Mapping[str, float]  # Those that are given, without their group.
    rate: Rate
    mode: Mode
    has_m_shape: bool
    table: Path | None
    ignored_keys: tuple[str, ...]


def make_correction_settings(
    key_values: Mapping[str, str], rate: Rate, mode: Mode, has_m_shape: bool, table: Path | None
) -> CorrectionSettings:
    keys = Keys(key_values)

    def given(key: str, low: float, high: float) -> float | None:
        return keys.number(key, 0, low, high) if key in keys else None

    for key, nominal in _FIXED.items():
        if not math.isclose(float(keys.number(key, nominal, 0, 1e9)), nominal, rel_tol=1e-5):
            raise NotSupportedError(f"{key}={key_values[key]} is not supported: the TPC's tracker takes {nominal:g}")
    lumi_keys = {
        name: value for name in LUMI_DEFAULTS if (value := given(f"{LUMI_GROUP}.{name}", -1e30, 1e30)) is not None
    }
    if table and (mode == Mode.OFF or lumi_keys.get("lumiMean", 0) < 0):
        raise UserError(
            f"a table of shifts is given, but --corrmap-lumi-mode 3 or a negative {LUMI_GROUP}.lumiMean switches "
            "the correction off: leave out one of them"
        )
    return CorrectionSettings(
        velocity=given(VELOCITY_KEY, SLOWEST, FASTEST),
        offset=given(OFFSET_KEY, -LARGEST_OFFSET / 2, LARGEST_OFFSET / 2),
        peaking=keys.number(PEAKING_KEY, PEAKING_US, 0, 1),
        lumi_keys=lumi_keys,
        rate=rate,
        mode=mode,
        has_m_shape=has_m_shape,
        table=table,
        ignored_keys=keys.check_unread("tpc_keys"),  # Last, when every supported key has been asked for.
    )
