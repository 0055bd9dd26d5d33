"""The timeframes that o2flow-benchmark times: simulated, or from a file."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from o2flow.compute.backends import open_backend
from o2flow.errors import UserError
from o2flow.its.files.cluster_file import CLUSTER_FILE_NAME, ClusterFile
from o2flow.its.records import MAX_CLUSTERS, MAX_FRAMES, Clusters
from o2flow.machine import all_cores
from o2flow.messages.table import Table
from o2flow.simulation.sample import SimulationOptions, simulate
from o2flow.simulation.timeframes import Timeframe
from o2flow.simulation.tpc_timeframes import NOMINAL_FIELD, NOMINAL_MAX_TIME_BIN, simulate_tpc
from o2flow.tpc.clusters import NativeClusters
from o2flow.tpc.codec.compressed import CompressedClusters
from o2flow.tpc.codec.conditions import Conditions
from o2flow.tpc.codec.encoder import Encoder
from o2flow.tpc.codec.modes import Modes
from o2flow.tpc.files.compressed_file import open_compressed

STANDARD_TPC_CLUSTERS = 53_175_874
STANDARD_PBPB_COLLISIONS = 180  # They give about the 2.7 million clusters of the ITS workload.


def tpc_workload(path: Path | None, clusters: int | None) -> tuple[CompressedClusters, dict[str, NativeClusters]]:
    if path and clusters is not None:
        raise UserError("give --clusters or --infile, not both")
    if path:
        with open_compressed(path) as file:
            if len(file) == 0:
                raise UserError(f"{path} holds no timeframe")
            return file.read(0), {}
    conditions = Conditions(NOMINAL_FIELD, NOMINAL_MAX_TIME_BIN)
    truth, tracks = simulate_tpc(STANDARD_TPC_CLUSTERS if clusters is None else clusters, conditions, (1,), all_cores())
    encoder = Encoder(open_backend("cpu", all_cores()), Modes.ALL)  # as in recorded data
    return encoder.encode(truth, tracks), {"the truth": truth}


def its_workload(folder: Path | None, most: int | None, copies: int | None) -> Clusters:
    if folder:
        timeframes = read_timeframes(folder, most)
    elif most:
        raise UserError("--max-tf needs --input-dir")
    else:
        sample = simulate(SimulationOptions("PbPb", events=STANDARD_PBPB_COLLISIONS))
        timeframes = [each.clusters for each in sample.timeframes if isinstance(each, Timeframe)]
    return join_frames(timeframes, copies or 1)


def read_timeframes(folder: Path, most: int | None) -> list[Clusters]:
    with ClusterFile(folder / CLUSTER_FILE_NAME) as file:
        if len(file) == 0:
            raise UserError(f"{file.path} holds no timeframe")
        return [file.read(entry) for entry in range(len(file))[:most]]


def join_frames(timeframes: Sequence[Clusters], copies: int) -> Clusters:
    """One timeframe of the frames of all, repeated."""
    clusters = copies * sum(len(part.compact) for part in timeframes)
    frame_count = copies * sum(max(len(part.frames), 1) for part in timeframes)
    if clusters > MAX_CLUSTERS or frame_count > MAX_FRAMES:
        raise UserError(
            f"{copies} copies make {clusters} clusters in {frame_count} frames; "
            f"the limits are {MAX_CLUSTERS} and {MAX_FRAMES}"
        )
    parts = list(timeframes) * copies
    frames = np.concatenate([part.frames for part in parts])
    offsets = np.cumsum([0, *(len(part.compact) for part in parts[:-1])])
    frames["first"] += np.repeat(offsets, [len(part.frames) for part in parts])
    # Each part gets later times, after a gap: otherwise the tracker would skip the copies.
    orbits = [part.frames["orbit"] - part.frames["orbit"].min() for part in parts if len(part.frames)]
    starts = np.cumsum([0, *(own.max() + 3 for own in orbits)], dtype=np.uint32)
    frames["orbit"] = np.concatenate([starts[:0], *map(np.add, orbits, starts)])
    compact, patterns = [part.compact for part in parts], [part.patterns for part in parts]
    return Clusters(Table.joined(compact), np.concatenate(patterns), frames)
