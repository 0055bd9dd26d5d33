"""`o2flow reco` as a call."""

import os
import re
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

import awkward

from o2flow.api.aod_files import read_aod
from o2flow.api.arguments import Keys, key_texts
from o2flow.api.sources import Source, names_in
from o2flow.errors import UserError

# -P: the working directory may hold a folder of this package's name.
_COMMAND = (sys.executable, "-P", "-c", "from o2flow.workflows.overview import main; main(prog_name='o2flow')", "reco")
_REMARKS = re.compile(r"^(?:Dropped|Warnings) .*(?:\n .*)*", re.MULTILINE)  # The rows of its summary.
_MOVES_THE_FILE = re.compile(r"^-o|--output-dir|--aod-writer-res(file|dir)|aod-writer:")


def reconstruct(
    path: Source,
    conditions: str | os.PathLike[str] | None = None,
    *,
    output_dir: str | os.PathLike[str] | None = None,
    keys: Keys | None = None,
    device: str = "auto",
    options: Sequence[str | os.PathLike[str]] = (),
) -> awkward.Array:
    """Run `o2flow reco` on CTFs, clusters or digits, and return its collisions as read_aod gives them.

    path: what that command takes, or a list of such.
    conditions: a folder of snapshots, or a CCDB server's URL; by default ccdb beside the input or here.
    output_dir: where AO2D.root and the log are kept. By default nothing is.
    keys: O2's keys, such as {"pvertexer.minTracksPerVtx": 3}.
    device: "auto" takes this machine's GPUs, if it has any; or "cpu", "cuda" or "hip".
    options: further words for the command, such as ["--max-tf", "10"].

    The run's warnings become Python's, and its failure a UserError.
    """
    if isinstance(options, str):
        raise UserError(f"options must be a list of words, such as {options.split()}")
    if moving := list(filter(_MOVES_THE_FILE.search, map(str, options))):  # An older file would be read in its place.
        raise UserError(f"reconstruct reads AO2D.root in its output_dir, so options must not have {moving[0]}")
    with tempfile.TemporaryDirectory(prefix="o2flow-") as scratch:
        folder = Path(output_dir or scratch).expanduser()
        words = ["--write", "aod", "--gpu-device", device, "--output-dir", folder, *options]
        words += ["--condition-backend", conditions] if conditions else []
        words += ["--configKeyValues", ";".join(map("=".join, key_texts(keys).items()))] if keys else []
        run = subprocess.run(
            [*_COMMAND, *map(str, words), "--", *names_in(path)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if run.returncode or "\nFinished " not in run.stdout:
            cause = run.stderr.rpartition("Error: ")[2].strip()
            raise UserError(
                cause or f"o2flow reco has not finished, and has exited with {run.returncode}:\n{run.stdout}"
            )
        for rows in _REMARKS.findall(run.stdout):
            warnings.warn(f"from o2flow reco:\n{rows}", stacklevel=2)
        return read_aod(folder)
