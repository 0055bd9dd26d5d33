"""The conditions, options and keys that place the TPC's clusters in space. It must not import numpy."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from o2flow.framework.declaring.key_values import keys_beginning
from o2flow.framework.declaring.specs import ConditionSpec, OptionSpec
from o2flow.tpc.tracking import correction_settings as names
from o2flow.tpc.tracking.correction_settings import CorrectionSettings, Mode, Rate, make_correction_settings

KEY_PREFIXES = ("TPCGasParam.", "TPCDetParam.", "TPCEleParam.", "TPCCorrMap.")

FIELD = ConditionSpec("tpc_tracking_field", "GLO/Config/GRPMagField", on_demand=True)
_DRIFT_PATHS = (names.TGL_PATH, names.LASER_PATH)
_SCALING_PATHS = (names.PARAMETERS_PATH, names.SCALER_PATH, names.WEIGHTS_PATH, names.M_SHAPE_PATH)
CALIBRATIONS = {
    path: ConditionSpec(f"tpc_{path.rpartition('/')[2]}", path, optional=True, on_demand=True, needs_time=True)
    for path in (*_DRIFT_PATHS, *names.MAP_PATHS, *_SCALING_PATHS)
}
CONDITIONS = (FIELD, *CALIBRATIONS.values())

SHIFTS = OptionSpec(
    "tpc-shifts",
    "path",
    "A table of shifts, as CSV or Parquet, that corrects the TPC in place of the conditions' maps.",
)
LUMI_TYPE = OptionSpec(
    "lumi-type",
    "text",
    "What scales the TPC's correction maps: 0 nothing, 1 the luminosity TPCCorrMap.lumiInst, 2 the TPC's currents.",
    "0",
    tuple(str(rate.value) for rate in Rate),
)
LUMI_MODE = OptionSpec(
    "corrmap-lumi-mode",
    "text",
    "How they are scaled: 0 from the static map, 1 by the derivative, 2 likewise with the maps for simulated data. "
    "3 corrects nothing, and 4 takes the static map alone.",
    "0",
    tuple(str(mode.value) for mode in Mode),
)
M_SHAPE = OptionSpec(
    "enable-M-shape-correction",
    "flag",
    "Refuse the timeframes that have an M-shaped distortion, which o2flow cannot correct.",
    False,
)
OPTIONS = (SHIFTS, LUMI_TYPE, LUMI_MODE, M_SHAPE)


def correction_settings(options: Mapping[str, Any], key_values: Mapping[str, str]) -> CorrectionSettings:
    """An option that is absent has its default."""
    table = options.get(SHIFTS.name)
    return make_correction_settings(
        keys_beginning(KEY_PREFIXES, key_values),
        Rate(int(options.get(LUMI_TYPE.name) or 0)),
        Mode(int(options.get(LUMI_MODE.name) or 0)),
        bool(options.get(M_SHAPE.name)),
        Path(table) if table else None,
    )


def check(options: Mapping[str, Any], key_values: Mapping[str, str]) -> tuple[str, ...]:
    return correction_settings(options, key_values).ignored_keys
