"""The readers that the farm can give its files to, and what it tells their stand-in."""

from typing import NamedTuple

from o2flow.devices.ctf.specs import ctf_reader
from o2flow.devices.dpl.specs import TIMEFRAME_READER
from o2flow.devices.its.specs import CLUSTER_READER
from o2flow.devices.tpc.specs import CLUSTER_READER as TPC_CLUSTER_READER
from o2flow.devices.tpc.specs import COMPRESSED_READER

FILE_GROUP = "o2flow.devices.dpl.file_group:FileGroup"
READER, FILES = "reader", "files"  # its options: the reader's implementation, and a JSON list
COUNTS_FILE = ".timeframes-by-file.json"


class InputOption(NamedTuple):
    name: str
    file_regex: str | None  # for the files of a directory; None if the reader has an option for that


CTF_READER = ctf_reader().implementation
INPUT_OPTIONS = {
    CTF_READER: InputOption("ctf-input", None),
    CLUSTER_READER.implementation: InputOption("its-cluster-infile", r".*o2clus_its[^/]*\.root"),
    COMPRESSED_READER.implementation: InputOption("infile", r".*(compclusters[^/]*\.root|\.flat)"),
    TPC_CLUSTER_READER.implementation: InputOption("infile", r".*-(native|true)-clusters[^/]*\.root"),
    TIMEFRAME_READER.implementation: InputOption("infile", r".*\.o2tf"),
}
