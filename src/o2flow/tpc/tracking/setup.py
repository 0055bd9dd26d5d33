"""What the tracker's kernels know of the detector and the run (chamber.h)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.arguments import packed
from o2flow.compute.backend import Backend
from o2flow.compute.headers import dtype_of
from o2flow.tpc import geometry
from o2flow.tpc.geometry import ROWS_PER_SECTOR, SECTORS, SECTORS_PER_SIDE
from o2flow.tpc.tracking import correction
from o2flow.tpc.tracking.correction import CorrectionMap
from o2flow.tpc.tracking.drift import Drift
from o2flow.track.field import Field
from o2flow.track.propagator import field_on_device
from o2flow.track.state import CURVATURE_PER_Q2PT_AND_KG, HYPOTHESES, WEAKEST_FIELD

_DEAD_SHARE = 0.05  # Of the clusters that the same row has in a typical sector.


@dataclass(frozen=True)
class TrackingConditions:
    field: Field
    drift: Drift = Drift()  # noqa: RUF009
    correction: CorrectionMap | None = None


class Setup:
    """On the device, for as long as it is referenced."""

    def __init__(self, backend: Backend, conditions: TrackingConditions) -> None:
        field = conditions.field if abs(conditions.field.central) >= WEAKEST_FIELD else Field.uniform(0)
        rows = np.zeros(ROWS_PER_SECTOR, dtype_of("tpc::RowGeometry"))
        rows["x"], rows["pitch"], rows["pad_width"] = geometry.ROW_X, geometry.ROW_PITCH, geometry.PAD_WIDTH
        rows["middle_pad"] = (geometry.PADS - 1) / 2
        frames, sector = np.zeros(SECTORS, dtype_of("tpc::SectorFrame")), np.arange(SECTORS)
        alpha = (sector % SECTORS_PER_SIDE + 0.5) * 2 * np.pi / SECTORS_PER_SIDE
        frames["cosine"], frames["sine"], frames["alpha"] = np.cos(alpha), np.sin(alpha), alpha
        frames["side"] = correction.side_of(sector)
        self.drift, self.has_field = conditions.drift, bool(field.central)
        self.field = field_on_device(backend, field)
        self.particles = backend.upload_lasting(np.array([particle.record for particle in HYPOTHESES.values()]))
        self._members = {
            "rows": backend.upload_lasting(rows),
            "frames": backend.upload_lasting(frames),
            "correction": correction.on_device(backend, conditions.correction),
            "cm_per_bin": conditions.drift.cm_per_bin,
            "time_offset": conditions.drift.offset,
            "curvature_per_q2pt": CURVATURE_PER_Q2PT_AND_KG * field.central,
        }
        self.chamber = packed("tpc::Chamber", self._members)


def dead_rows(counts: NDArray[np.integer]) -> NDArray[np.uint8]:
    """A track loses nothing by missing these. In a nearly empty timeframe they are many, which does no harm."""
    by_sector = counts.reshape(SECTORS, ROWS_PER_SECTOR)
    return np.array(by_sector <= _DEAD_SHARE * np.median(by_sector, axis=0), np.uint8).ravel()
