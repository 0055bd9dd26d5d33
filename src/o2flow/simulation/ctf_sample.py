"""The CTF of a simulated sample, made from its other files."""

from pathlib import Path

from o2flow.ctf.codec import Codec
from o2flow.ctf.file_writer import CtfTimeframe, write_ctf
from o2flow.ctf.its import encode_its
from o2flow.ctf.tpc import TpcTimeframe, encode_tpc
from o2flow.its.files.cluster_file import CLUSTER_FILE_NAME, ClusterFile
from o2flow.simulation.run_conditions import RUN_NUMBER, timing_of
from o2flow.tpc.files.compressed_file import COMPRESSED_FILE_NAME, open_compressed

CTF_FILE_NAME = f"o2_ctf_run{RUN_NUMBER:08}_orbit{0:010}_tf{0:010}_sim.root"


def write_sample_ctf(directory: Path, with_tpc: bool) -> None:
    codec, timings, encoded = Codec(), [], []
    with ClusterFile(directory / CLUSTER_FILE_NAME) as its:
        for entry in range(len(its)):
            clusters = its.read(entry)
            timings.append(timing_of(entry, int(clusters.frames["orbit"][0])))
            encoded.append([encode_its(codec, clusters)])
    if with_tpc:
        with open_compressed(directory / COMPRESSED_FILE_NAME) as tpc:
            for entry, detectors in enumerate(encoded):
                detectors.append(encode_tpc(codec, TpcTimeframe(tpc.read(entry))))
    write_ctf(directory / CTF_FILE_NAME, list(map(CtfTimeframe, timings, encoded)))
