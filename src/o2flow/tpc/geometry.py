"""The TPC's sectors and pad rows: nominal, and never calibrated."""

import numpy as np

from o2flow.compute.headers import constant

SECTORS, SECTORS_PER_SIDE = constant("tpc::kSectors"), constant("tpc::kSectorsPerSide")
ROWS_PER_SECTOR: int = constant("tpc::kRowsPerSector")
ROWS: int = constant("tpc::kRows")
DRIFT_LENGTH, TIME_BINS_PER_CM = constant("tpc::kDriftLength"), constant("tpc::kTimeBinsPerCm")
STEPS_PER_UNIT: int = constant("tpc::kStepsPerUnit")

# The inner chamber and the three outer ones: rows, the first row's x, and the distance between rows, in cm.
_CHAMBERS = ((63, 85.225, 0.75), (34, 135.2, 1.0), (30, 171.4, 1.2), (25, 209.65, 1.5))
# From the inside out, each value with the number of rows that have it.
_PAD_WIDTHS = ((0.416, 17), (0.42, 31), (0.436, 15), (0.6, 34), (0.608, 16), (0.588, 14), (0.604, 13), (0.607, 12))
# Runs of rows in which the number of pads rises by 2 at a time: the first number, and the rows at each.
_PAD_RUNS = (
    (66, (3, 3, 3, 3, 4, 4, 3, 3, 3, 3, 3, 3, 4, 3, 3)),
    (92, (3, 3, 3, 3, 3)),
    (76, (4, 3, 4, 3, 4, 3, 3, 4, 3, 4, 3, 3, 2, 3, 3, 1)),
    (110, (2, 3, 3, 3, 5, 2, 2, 3, 2, 3, 2, 3, 2, 2, 2)),
)

ROW_X = np.concatenate([first + pitch * np.arange(rows) for rows, first, pitch in _CHAMBERS])
CHAMBER_OF_ROW = np.repeat(np.arange(len(_CHAMBERS)), [rows for rows, _, _ in _CHAMBERS])
ROW_PITCH = np.array([pitch for _, _, pitch in _CHAMBERS])[CHAMBER_OF_ROW]
PAD_WIDTH = np.concatenate([np.full(rows, width) for width, rows in _PAD_WIDTHS])
PADS = np.concatenate([np.repeat(first + 2 * np.arange(len(rows)), rows) for first, rows in _PAD_RUNS])
