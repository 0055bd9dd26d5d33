"""The CTF of a simulated sample, made from its other files."""

from contextlib import nullcontext
from pathlib import Path

from o2flow.ctf.codec import Codec
from o2flow.ctf.file_writer import CtfTimeframe, CtfWriter, file_name
from o2flow.ctf.its import encode_its
from o2flow.ctf.tpc import TpcTimeframe, encode_tpc
from o2flow.io.provenance import VERSION_ONLY, Provenance
from o2flow.its.files.cluster_file import CLUSTER_FILE_NAME, ClusterFile
from o2flow.simulation.run_conditions import timing_of
from o2flow.tpc.files.compressed_file import COMPRESSED_FILE_NAME, open_compressed

CTF_FILE_NAME = file_name(timing_of(0, 0), "sim")


def write_sample_ctf(directory: Path, with_tpc: bool, provenance: Provenance = VERSION_ONLY) -> None:
    codec = Codec()
    with (
        ClusterFile(directory / CLUSTER_FILE_NAME) as its,
        open_compressed(directory / COMPRESSED_FILE_NAME) if with_tpc else nullcontext() as tpc,
        CtfWriter(directory / CTF_FILE_NAME, provenance) as writer,
    ):
        for entry in range(len(its)):
            clusters = its.read(entry)
            shares = [encode_its(codec, clusters)]
            if tpc is not None:
                shares.append(encode_tpc(codec, TpcTimeframe(tpc.read(entry))))
            writer.write(CtfTimeframe(timing_of(entry, int(clusters.frames["orbit"][0])), shares))
