"""Checks the CTF reader against files that O2 has written: every timeframe must decode to its source, bit for bit.

FOLDER holds reference/{ctf,its,tpc,ccdb} and tools/check_tpc.py.
"""

import json
import shlex
import sys
import tempfile
from pathlib import Path

import click
import numpy as np
from check_reference import branch_bytes
from check_tpc_reference import run

from o2flow.compute.backends import BACKEND_NAMES
from o2flow.ctf.tpc import TRIGGER
from o2flow.io.timeframe_file import TimeframeFile
from o2flow.its.files.cluster_file import ClusterFile
from o2flow.its.records import COMPACT_CLUSTER, FRAME
from o2flow.messages.arrays import Array
from o2flow.messages.headers import Timing
from o2flow.tpc.codec.compressed import CompressedClusters
from o2flow.tpc.files.compressed_file import open_compressed

ITS_TYPES = ("ITS/COMPCLUSTERS/0", "ITS/PATTERNS/0", "ITS/CLUSTERSROF/0")
TPC_TYPES = ("TPC/COMPCLUSTERSFLAT/0", "TPC/TRIGGERWORDS/0")


def run_pipe(*commands: list[object]) -> None:
    run("bash", "-o", "pipefail", "-c", " | ".join(shlex.join(map(str, command)) for command in commands) + " --run")


def expected_its(folder: Path, part: dict) -> list[Array]:
    if not part.get("sample"):
        return [np.zeros(0, dtype) for dtype in (COMPACT_CLUSTER, np.uint8, FRAME)]
    with ClusterFile(folder / part["sample"]) as file:
        clusters = file.read(part["entry"])
    frames = clusters.frames[slice(*part["frames"])]
    frames["first"] -= part["clusters"][0]
    if records := part.get("frameRecords"):
        frames = np.array(list(zip(*map(records.get, ("orbit", "bc", "firstEntry", "entries")), strict=True)), FRAME)
    return [clusters.compact[slice(*part["clusters"])], clusters.patterns[slice(*part["patterns"])], frames]


def expected_tpc(folder: Path, part: dict) -> list[Array]:
    triggers = [((each["words"] + [0] * 8)[:8], each["orbit"]) for each in part["triggers"]]
    return [open_compressed(folder / part["vector"]).read(0).message, np.array(triggers, TRIGGER)]


def check_entries(folder: Path, scratch: Path) -> None:
    files = json.loads((folder / "index.json").read_text())["files"]
    entries = [(name, number, entry) for name, file in files.items() for number, entry in enumerate(file["entries"])]
    inputs, recording = ",".join(str(folder / name) for name in files), scratch / "decoded.o2tf"
    types = ";".join(f"x{number}:{name}" for number, name in enumerate(ITS_TYPES + TPC_TYPES))
    run_pipe(
        ["o2flow-ctf-reader-workflow", "--ctf-input", inputs, "--allow-missing-detectors"],
        ["o2flow-timeframe-writer-workflow", "--dataspec", types, "--outfile", recording],
    )
    with TimeframeFile(recording) as file:
        if not len(file) == len(entries) > 0:
            raise click.ClickException(f"{len(file)} timeframes were read, and the index has {len(entries)}")
        for position, (name, number, entry) in enumerate(entries):
            timing, arrays, _ = file.read(position)
            found = {str(data_type): array for data_type, array in arrays.items()}
            expected = dict(zip(ITS_TYPES, expected_its(folder, entry.get("ITS", {})), strict=True))
            if "TPC" in entry:
                expected |= zip(TPC_TYPES, expected_tpc(folder, entry["TPC"]), strict=True)
            wrong = [key for key, array in expected.items() if array.tobytes() != found[key].tobytes()]
            if "TPC" not in entry and CompressedClusters(found[TPC_TYPES[0]]).header.clusters:
                wrong.append(TPC_TYPES[0])
            if timing != Timing(*map(entry.get, ("tfCounter", "firstTForbit", "run", "creationTime"))):
                wrong.append(str(timing))
            if wrong:
                raise click.ClickException(f"timeframe {number} of {name} differs in {', '.join(wrong)}")
    click.echo(f"All {len(entries)} timeframes of {', '.join(files)} decode to their sources")


def check_tracks(reference: Path, device: str, scratch: Path) -> None:
    readers = {
        "ctf.root": ["o2flow-ctf-reader-workflow", "--onlyDet", "ITS", "--ctf-input", reference / "ctf/pp.root"],
        "clusters.root": ["o2flow-its-cluster-reader-workflow", "--input-dir", reference / "its/pp"],
    }
    tracker = ["o2flow-its-reco-workflow", "--trackerCA", "--clusters-from-upstream", "--disable-mc", "-b"]
    tracker += ["--gpu-device", device, "--condition-backend", f"file://{reference}/ccdb"]
    for output, reader in readers.items():
        run_pipe(reader, [*tracker, "--outfile", scratch / output])
    from_ctf, from_clusters = (branch_bytes(scratch / output) for output in readers)
    # A cluster file stores neither the run nor where its timeframes begin.
    wrong = {name for name in from_clusters if from_ctf[name] != from_clusters[name]} - {"runNumber", "firstTForbit"}
    tracks = np.frombuffer(b"".join(from_ctf["nITSTrack"]), np.int32).sum()
    if wrong or not tracks:
        raise click.ClickException(f"the {tracks} tracks of pp.root differ from its sample's in {sorted(wrong)}")
    click.echo(f"The {tracks} tracks of pp.root on {device} are those of its sample")


def check_clusters(folder: Path, device: str, scratch: Path) -> None:
    ctf, output = folder / "reference/ctf", scratch / "tpc.root"
    types = ["--input-type", "compressed-clusters-ctf", "--output-type", "clusters"]
    types.append("--allow-dropped-clusters")  # The file holds the vector "edges".
    run_pipe(
        ["o2flow-ctf-reader-workflow", "--onlyDet", "TPC", "--ctf-input", ctf / "uncombined.root"],
        ["o2flow-tpc-reco-workflow", *types, "--gpu-device", device, "--outfile", output, "-b"],
    )
    entries = json.loads((ctf / "index.json").read_text())["files"]["uncombined.root"]["entries"]
    expected = [(ctf / entry["TPC"]["vector"]).with_name("expected.npz") for entry in entries]
    verdict = run(sys.executable, folder / "tools/check_tpc.py", output, *expected)
    click.echo(f"uncombined.root on {device}: {verdict}")


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.option("--gpu-device", type=click.Choice(BACKEND_NAMES), default="cpu")
def main(folder: Path, gpu_device: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        check_entries(folder / "reference/ctf", Path(scratch))
        check_tracks(folder / "reference", gpu_device, Path(scratch))
        check_clusters(folder, gpu_device, Path(scratch))


if __name__ == "__main__":
    main()
