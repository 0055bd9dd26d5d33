"""Checks the CTF reader against files that O2 has written: every timeframe must decode to its source, bit for bit.
Encoded anew, it must do so again, and its words and its file may be at most 1% larger than O2's.

FOLDER holds reference/{ctf,ctf-legacy,its,tpc,quirks,ccdb,ccdb-extra} and tools/check_tpc.py.
"""

import json
import re
import shlex
import subprocess
import sys
import tempfile
import tracemalloc
from collections import defaultdict
from pathlib import Path

import click
import numpy as np
from check_reference import branch_bytes
from check_tpc_reference import run

from o2flow.compute.backends import BACKEND_NAMES, open_backend
from o2flow.compute.host_memory import mapped_bytes
from o2flow.ctf.codec import Codec
from o2flow.ctf.dictionary_file import read_dictionary
from o2flow.ctf.encoded import Encoded, Layout
from o2flow.ctf.file import CtfFile
from o2flow.ctf.file_writer import CtfTimeframe, write_ctf
from o2flow.ctf.its import ITS, ItsDecoder, encode_its
from o2flow.ctf.tpc import TPC, TpcDecoder, encode_tpc
from o2flow.ctf.tpc_on_gpu import GpuEntropyDecoder, HalfDecoded
from o2flow.io.timeframe_file import TimeframeFile
from o2flow.its.files.cluster_file import ClusterFile
from o2flow.its.records import COMPACT_CLUSTER, FRAME
from o2flow.messages.arrays import Array
from o2flow.messages.headers import Timing
from o2flow.tpc.codec.compressed import CompressedArrays, CompressedClusters
from o2flow.tpc.codec.conditions import NOT_RECORDED
from o2flow.tpc.codec.header import Header
from o2flow.tpc.files.compressed_file import open_compressed
from o2flow.tpc.triggers import TRIGGER

MOST_DICTIONARY_MB = 50
MOST_GROWTH = 0.01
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
    members = open_compressed(folder / part["vector"]).read(0).members()
    members |= dict.fromkeys(part.get("notStored", ()), NOT_RECORDED)
    return [CompressedClusters.gather(Header.from_fields(members), members.get).message, np.array(triggers, TRIGGER)]


def check_entries(folder: Path, files: dict, scratch: Path, *options: object, stored_in: Path | None = None) -> None:
    entries = [(name, number, entry) for name, file in files.items() for number, entry in enumerate(file["entries"])]
    inputs, recording = ",".join(str((stored_in or folder) / name) for name in files), scratch / "decoded.o2tf"
    types = ";".join(f"x{number}:{name}" for number, name in enumerate(ITS_TYPES + TPC_TYPES))
    run_pipe(
        ["o2flow-ctf-reader-workflow", "--ctf-input", inputs, "--allow-missing-detectors", *options],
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


def indexed(folder: Path) -> dict:
    return json.loads((folder / "index.json").read_text())["files"]


def encoded_anew(file: CtfFile, entry: int, layouts: list[Layout]) -> CtfTimeframe:
    """O2 needs the same detectors throughout a file, so one that a timeframe lacks is stored as empty."""
    codec, shares = Codec(), []
    for layout in layouts:
        is_there = layout.detector in file.detectors(entry)
        theirs = file.read([layout], entry, mapped_bytes)[0] if is_there else Encoded.empty(layout)
        if layout == ITS:
            ours = encode_its(codec, ItsDecoder(codec).decode(theirs, mapped_bytes))
        else:
            ours = encode_tpc(codec, TpcDecoder(codec).decode(theirs, mapped_bytes), bool(theirs.fields["flags"]))
        # O2's small files are mostly its tree, which could hide a poor encoder.
        if len(ours.words) > (1 + MOST_GROWTH) * len(theirs.words):
            sizes = f"{len(ours.words):,} words, and O2's {len(theirs.words):,}"
            raise click.ClickException(f"our {layout.detector} data of {file.place_of(entry)} takes {sizes}")
        shares.append(ours)
    return CtfTimeframe(file.timing(entry), shares)


def check_encoding(folder: Path, scratch: Path) -> None:
    files = indexed(folder)
    for name, indexed_file in files.items():
        layouts = [each for each in (ITS, TPC) if any(each.detector in entry for entry in indexed_file["entries"])]
        with CtfFile(str(folder / name)) as file:
            write_ctf(scratch / name, (encoded_anew(file, entry, layouts) for entry in range(len(file))))
        ours, theirs = ((each / name).stat().st_size for each in (scratch, folder))
        verdict = f"Encoded anew, {name} has {ours:,} bytes, which is {ours / theirs:.1%} of O2's {theirs:,}"
        if ours > (1 + MOST_GROWTH) * theirs:
            raise click.ClickException(verdict)
        click.echo(verdict)
    check_entries(folder, files, scratch, stored_in=scratch)


def check_older_files(reference: Path, scratch: Path) -> None:
    folder, by_dictionary = reference / "ctf-legacy", defaultdict(dict)
    for name, file in indexed(folder).items():
        by_dictionary[file["dictionaries"].get("ITS")][name] = file
    for name, files in by_dictionary.items():
        check_entries(folder, files, scratch, "--ctf-dict", folder / name if name else "none")
    conditions = ["--ans-version", "compat", "--condition-backend", f"file://{reference}/ccdb-extra"]
    check_entries(folder, by_dictionary["dictionary-2024.root"], scratch, *conditions)

    reader = ["o2flow-ctf-reader-workflow", "--run", "--onlyDet", "ITS", "--skip-damaged-tf", "--ctf-input"]
    for name, words in {"2024": "time stamp 1665792000 .* 1690000000", "2022-its-flat": "convCTFDict.C"}.items():
        command = [*reader, folder / "ans01-2022-external.root", "--ctf-dict", folder / f"dictionary-{name}.root"]
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
        if result.returncode != 1 or not re.search(words, result.stdout + result.stderr):
            raise click.ClickException(f"dictionary-{name}.root is not refused with '{words}': {result.stderr}")
    click.echo("A wrong dictionary and a flat one are refused")


def check_dictionary_memory(path: Path) -> None:
    tracemalloc.start()
    with path.open("rb") as stream:
        dictionary = read_dictionary(stream, TPC, path.name)
    held, peak = (size / 1e6 for size in tracemalloc.get_traced_memory())
    tracemalloc.stop()
    if not dictionary or peak > MOST_DICTIONARY_MB:
        raise click.ClickException(f"the TPC's part of {path.name} is absent, or takes {peak:.0f} MB while it is read")
    click.echo(f"The TPC's part of {path.name} takes {held:.0f} MB, and {peak:.0f} MB while it is read")


def check_triggers(reference: Path) -> None:
    with CtfFile(str(reference / "quirks/ctf-two-triggers-in-an-orbit.root")) as file:
        compressed, triggers = TpcDecoder(Codec()).decode(file.read([TPC], 0, mapped_bytes)[0], mapped_bytes)
    found = [(orbit, word % 4096) for words, orbit in triggers.tolist() for word in words if word]
    is_tiny = (
        compressed.message.tobytes() == open_compressed(reference / "tpc/tiny/input.npz").read(0).message.tobytes()
    )
    if not is_tiny or found != [(2, 3000), (9, 100), (9, (100 + 200 - 3000) % 4096)]:
        raise click.ClickException(f"two triggers in an orbit give {found}, or other clusters")
    click.echo("Two triggers in an orbit decode as in O2")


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
    entries = indexed(ctf)["uncombined.root"]["entries"]
    expected = [(ctf / entry["TPC"]["vector"]).with_name("expected.npz") for entry in entries]
    verdict = run(sys.executable, folder / "tools/check_tpc.py", output, *expected)
    click.echo(f"uncombined.root on {device}: {verdict}")


def check_long_columns(folder: Path, device: str) -> None:
    """These are too short for a pipe to leave them to a GPU, so its decoder is called directly."""
    backend, decoder, streams = open_backend(device), TpcDecoder(Codec()), 0

    def downloaded(whole: CompressedArrays) -> dict[str, np.ndarray]:
        with backend.pool.level():
            return {name: backend.download(array) for name, array in whole.on_device(backend).items()}

    for name, indexed_file in indexed(folder).items():
        with CtfFile(str(folder / name)) as file:
            for number, entry in enumerate(indexed_file["entries"]):
                if "TPC" not in entry:
                    continue
                half, _ = decoder.decode_for_gpu(file.read([TPC], number, mapped_bytes)[0], mapped_bytes, least=1)
                if not isinstance(half, HalfDecoded):
                    continue
                expected = CompressedClusters(expected_tpc(folder, entry["TPC"])[0]).arrays
                found = GpuEntropyDecoder(backend, 1).start(half, downloaded)()
                if wrong := [column for column in found if not np.array_equal(found[column], expected[column])]:
                    raise click.ClickException(f"the GPU's decoder gets {wrong} of {file.place_of(number)} wrong")
                streams += sum(column.has_stream for column in half.long.columns)
    if not streams:
        raise click.ClickException("the GPU's decoder has met none of O2's streams")
    click.echo(f"The GPU's decoder, on {device}, gives the sources of {streams} streams that O2 has written")


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.option("--gpu-device", type=click.Choice(BACKEND_NAMES), default="cpu")
def main(folder: Path, gpu_device: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        check_entries(folder / "reference/ctf", indexed(folder / "reference/ctf"), Path(scratch))
        check_encoding(folder / "reference/ctf", Path(scratch))
        check_long_columns(folder / "reference/ctf", gpu_device)
        check_older_files(folder / "reference", Path(scratch))
        check_dictionary_memory(folder / "reference/ctf-legacy/dictionary-2024.root")
        check_triggers(folder / "reference")
        check_tracks(folder / "reference", gpu_device, Path(scratch))
        check_clusters(folder, gpu_device, Path(scratch))


if __name__ == "__main__":
    main()
