"""The places of the TPC's clusters in space."""

import warnings
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from o2flow.api.arguments import Keys, check_device, column, key_texts
from o2flow.api.tpc_clusters import TpcClusters, as_records
from o2flow.api.tpc_conditions import Place, checked_url, correction_options
from o2flow.compute.backends import open_backend
from o2flow.configs.keys import key_table
from o2flow.devices.tpc import tracking_conditions_specs as specs
from o2flow.devices.tpc.tracking_conditions import Standalone, TrackingConditionsSource
from o2flow.errors import UserError
from o2flow.framework.declaring.key_values import keys_beginning
from o2flow.tpc.clusters import checked_total
from o2flow.tpc.geometry import ROWS_PER_SECTOR
from o2flow.tpc.tracking.space_points import space_points

_FRAMES = ("global", "sector")


@dataclass(frozen=True, kw_only=True)
class TpcPoints:
    """NumPy arrays with an entry for each point.

    x, y, z: in cm. In a sector's frame, x runs outward through the sector's middle.
    sector, row: where its cluster was measured.
    """

    x: NDArray[np.float32]
    y: NDArray[np.float32]
    z: NDArray[np.float32]
    sector: NDArray[np.uint8]
    row: NDArray[np.uint8]


class TpcLocator:
    """Turns the pads and times of clusters into points, with the drift and the correction that the tracker takes.

    conditions: a folder of snapshots, or a server's URL. What they lack has its default, and no map means no shifts.
    shifts: a table of shifts, as CSV or Parquet, in place of the conditions' maps.
    lumi_type, lumi_mode: O2's --lumi-type and --corrmap-lumi-mode. Mode 3 corrects nothing.
    keys: O2's, such as {"TPCGasParam.DriftV": 2.6, "TPCDetParam.DriftTimeOffset": 7.3}.
    device: "cpu", "cuda" or "hip".

    It raises UserError for bad input, a bad setting, a map that it cannot apply or a missing GPU. It warns of keys
    without effect.
    """

    def __init__(
        self,
        conditions: Place = None,
        *,
        shifts: Place = None,
        lumi_type: int = 0,
        lumi_mode: int = 0,
        keys: Keys | None = None,
        device: str = "cpu",
    ) -> None:
        check_device(device)
        texts = key_texts(keys)
        if foreign := [key for key in texts if key not in keys_beginning(specs.KEY_PREFIXES, texts)]:
            raise UserError(f"the key {foreign[0]} says nothing of the drift.{key_table('tpc_keys').hint(foreign[0])}")
        options = correction_options(shifts, lumi_type, lumi_mode)
        self._source = TrackingConditionsSource(Standalone(checked_url(conditions), options, texts, needs_field=False))
        for key in specs.check({}, texts):
            warnings.warn(f"the key {key} has no effect", stacklevel=2)
        self._backend = open_backend(device)

    def locate(
        self,
        clusters: TpcClusters,
        collision_time: ArrayLike = 0.0,
        *,
        indices: ArrayLike | None = None,
        frame: str = "global",
    ) -> TpcPoints:
        """Return a point for each cluster. Those of other collisions get a wrong z, which may lie outside the TPC.

        collision_time: in time bins from the timeframe's start, such as a track's time0: one, or one for each point.
        indices: only the clusters at these, such as a track's.
        frame: "global", or "sector" for each cluster's own.
        """
        if frame not in _FRAMES:
            raise UserError(f"the frame must be {' or '.join(map(repr, _FRAMES))}, not {frame!r}")
        records = as_records(clusters, self._backend)
        total = checked_total(records)
        chosen = None if indices is None else column("indices", indices, np.uint32, below=total).astype(np.int32)
        if np.ndim(collision_time):
            times = column("collision_time", collision_time, np.float32, total if chosen is None else len(chosen))
        else:
            times = column("collision_time", [collision_time], np.float32)
        if not np.isfinite(times).all():
            raise UserError("collision_time has a value that is not finite")
        drift, correction = self._source.drift_at(clusters.timing), self._source.correction_at(clusters.timing)
        points = space_points(self._backend, records, drift, correction, times, chosen, frame == "global")
        sector, row = (part.astype(np.uint8) for part in np.divmod(points.pop("rows"), ROWS_PER_SECTOR))
        return TpcPoints(**points, sector=sector, row=row)
