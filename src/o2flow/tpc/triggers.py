"""The triggers that the TPC's readout has seen, as the message TPC/TRIGGERWORDS holds them."""

import numpy as np

# O2's TriggerInfoDLBZS. A word is 0, or 0x8000 | type << 12 | bc.
TRIGGER = np.dtype([("words", "<u2", (8,)), ("orbit", "<u4")])
NO_TRIGGERS = np.zeros(0, TRIGGER)
