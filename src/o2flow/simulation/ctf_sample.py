"""The CTF of a simulated sample, made from its other files."""

from collections.abc import Generator
from contextlib import closing
from pathlib import Path

from o2flow.compute.backends import open_backend
from o2flow.ctf.codec import Codec
from o2flow.ctf.file_writer import CtfTimeframe, CtfWriter, file_name
from o2flow.ctf.its import encode_its
from o2flow.ctf.tpc import TpcTimeframe, encode_tpc
from o2flow.its.files.cluster_file import CLUSTER_FILE_NAME, ClusterFile
from o2flow.machine import all_cores
from o2flow.simulation.options import SimulationOptions
from o2flow.simulation.run_conditions import timing_of
from o2flow.tpc.codec.compressed import CompressedClusters
from o2flow.tpc.codec.encoder import Encoder
from o2flow.tpc.codec.modes import Modes
from o2flow.tpc.files import cluster_file as tpc_clusters
from o2flow.tpc.files.compressed_file import COMPRESSED_FILE_NAME, open_compressed

CTF_FILE_NAME = file_name(timing_of(0, 0), "sim")


def write_sample_ctf(directory: Path, options: SimulationOptions) -> None:
    codec, tpc = Codec(), _compressed_tpc(directory, options)
    with (
        ClusterFile(directory / CLUSTER_FILE_NAME) as its,
        closing(tpc),
        CtfWriter(directory / CTF_FILE_NAME, options.provenance) as writer,
    ):
        for entry in range(len(its)):
            clusters = its.read(entry)
            shares = [encode_its(codec, clusters)]
            if (compressed := next(tpc, None)) is not None:
                shares.append(encode_tpc(codec, TpcTimeframe(compressed)))
            writer.write(CtfTimeframe(timing_of(entry, int(clusters.frames["orbit"][0])), shares))


def _compressed_tpc(directory: Path, options: SimulationOptions) -> Generator[CompressedClusters, None, None]:
    """The collisions' clusters are stored without tracks, since the true ones would tell a tracker the truth."""
    if options.tpc:
        encoder = Encoder(open_backend("cpu", all_cores()), Modes.ALL)
        with tpc_clusters.ClusterFile(directory / tpc_clusters.CLUSTER_FILE_NAME) as native:
            yield from (encoder.encode(*native.read(entry)) for entry in range(len(native)))
    elif options.tpc_clusters is not None:
        with open_compressed(directory / COMPRESSED_FILE_NAME) as compressed:
            yield from map(compressed.read, range(len(compressed)))
