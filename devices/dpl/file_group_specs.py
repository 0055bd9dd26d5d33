"""The readers that the farm can give its files to, and what it tells their stand-in."""

from typing import NamedTuple

FILE_GROUP = "o2flow.devices.dpl.file_group:FileGroup"
FILES = "files"  # the option that it adds to the reader's: a JSON list
COUNTS_FILE = ".timeframes-by-file.json"


class InputOption(NamedTuple):
    name: str
    file_regex: str | None  # for the files of a directory; None if the reader has an option for that


# By the reader's stable name.
INPUT_OPTIONS = {
    "ctf-reader": InputOption("ctf-input", None),
    "its-cluster-reader": InputOption("its-cluster-infile", r".*o2clus_its[^/]*\.root"),
    "its-digit-reader": InputOption("its-digit-infile", r".*itsdigits[^/]*\.root"),
    "tpc-compressed-cluster-reader": InputOption("infile", r".*(compclusters[^/]*\.root|\.flat)"),
    "tpc-native-cluster-reader": InputOption("infile", r".*-(native|true)-clusters[^/]*\.root"),
    "timeframe-reader": InputOption("infile", r".*\.o2tf"),
}
