"""The files of a load for the TPC's codec: the true clusters with their tracks, and the same compressed."""

from pathlib import Path

from o2flow.compute.backends import open_backend
from o2flow.errors import UserError
from o2flow.machine import all_cores
from o2flow.messages.headers import Timing
from o2flow.simulation.options import SimulationOptions
from o2flow.simulation.tpc_timeframes import simulate_tpc
from o2flow.tpc.codec.conditions import Conditions
from o2flow.tpc.codec.encoder import Encoder
from o2flow.tpc.codec.modes import Modes
from o2flow.tpc.files.cluster_file import CLUSTER_FORMAT, ClusterFile, ClusterWriter
from o2flow.tpc.files.compressed_file import COMPRESSED_FILE_NAME, COMPRESSED_FORMAT, CompressedTreeWriter

TRUE_CLUSTERS_FILE_NAME = "tpc-true-clusters.root"
TPC_FILES = {Path(COMPRESSED_FILE_NAME): COMPRESSED_FORMAT.name, Path(TRUE_CLUSTERS_FILE_NAME): CLUSTER_FORMAT.name}

_SEED_LABEL = int.from_bytes(b"TPC")  # Keeps the random numbers apart from the ITS's.


def has_simulated_tpc(directory: Path) -> bool:
    try:
        with ClusterFile(directory / TRUE_CLUSTERS_FILE_NAME) as file:
            return file.has_tracks
    except UserError:
        return False


def write_tpc_sample(directory: Path, options: SimulationOptions) -> None:
    conditions = Conditions(options.encoding_field, options.tpc_max_time_bin)
    encoder = Encoder(open_backend("cpu", all_cores()), Modes.ALL)  # as O2's files; the truth is already truncated
    with (
        ClusterWriter(directory / TRUE_CLUSTERS_FILE_NAME, with_tracks=True, provenance=options.provenance) as truth,
        CompressedTreeWriter(directory / COMPRESSED_FILE_NAME, provenance=options.provenance) as compressed,
    ):
        for number in range(options.timeframes):
            seed = (_SEED_LABEL, number, options.seed)
            native, tracks = simulate_tpc(options.tpc_clusters or 0, conditions, seed, all_cores())
            truth.write(Timing(number), native, tracks)
            compressed.write(encoder.encode(native, tracks))
