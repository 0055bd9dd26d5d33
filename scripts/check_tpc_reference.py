"""Checks the TPC commands against O2: the decoder on what O2 has encoded, and the encoder on what O2 has decoded.

What they write in O2's layout must have the bytes and classes of O2's own files.
FOLDER holds reference/{tpc,o2-files,quirks} and tools/check_tpc.py.
"""

import hashlib
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np
import uproot
from numpy.typing import NDArray

from o2flow.compute.backends import BACKEND_NAMES, open_backend
from o2flow.io.root.layouts import Layout, stored_layouts
from o2flow.io.root.reading import raw_bytes
from o2flow.simulation.tpc_timeframes import simulate_tpc
from o2flow.tpc.clusters import COUNTS_BYTES, NativeClusters, Tracks, record_of
from o2flow.tpc.codec.conditions import Conditions
from o2flow.tpc.codec.encoder import Encoder
from o2flow.tpc.files.cluster_file import ClusterFile
from o2flow.tpc.files.compressed_file import open_compressed, write_flat, write_npz
from o2flow.tpc.geometry import SECTORS

VECTOR_HEAD_BYTES = 10  # its byte count, version and length

# For each of timeframes_to_encode, the digests of the input and of the flat message that o2flow 0.2.0 made of it.
# O2's CPU decoder of October 2024 has turned each of those messages back into its input.
CONFIRMED_BY_O2 = (
    ("70d6953606fe3900", "72cf1c965af87ccb"),
    ("36ee3cc7086cb5bc", "72cf1c965af87ccb"),
    ("ab9b32571cf3363c", "53a89fa9a583342f"),
    ("ce1ac2e796c828c0", "53a89fa9a583342f"),
    ("3053998e2311283f", "297ccc1cac498038"),
    ("f28bc7c8aee2e4f7", "297ccc1cac498038"),
    ("641a4130d93eb779", "95d10eb5e5e7f796"),
    ("c8209e8a5b94ea6c", "95d10eb5e5e7f796"),
    ("483851ecdc013a43", "e4cc21d88f38668e"),
    ("56cd975c9c4765dd", "c47b3c78c1c46d66"),
    ("183207cc47b51789", "0e5b5c3fa26b32ad"),
    ("89a97c8a4270c71d", "b41dd10a8657d305"),
    ("10d3ccf93d6f7366", "ab731e8694b89f47"),
    ("9f5216a91685804c", "64eb32b1c8ca2b89"),
    ("fefb27adb767f78a", "c2cabcb42942194b"),
    ("45161951553b25cc", "ed924bcbc4524e08"),
)


def run(*command: object) -> str:
    result = subprocess.run(list(map(str, command)), stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if result.returncode:
        raise click.ClickException(f"{' '.join(map(str, command))} has failed:\n{result.stdout}{result.stderr}")
    return result.stdout.strip()


def decode(path: Path, output: Path, device: str, *options: str) -> None:
    options += ("--input-type", "compressed-clusters", "--output-type", "clusters", "--gpu-device", device)
    run("o2flow-tpc-reco-workflow", *options, "--infile", path, "--outfile", output, "--run")


def check_wrong_field(folder: Path, device: str, scratch: Path) -> None:
    path = folder / "reference/quirks/tpc-wrong-field.npz"
    try:
        decode(path, scratch / "wrong.root", device)
    except click.ClickException as error:
        if "the track model drops" not in error.message:
            raise
        click.echo(f"{path.name} on {device}: refused, since the track model drops clusters")
    else:
        raise click.ClickException(f"{path} has the wrong field, but was decoded")


def check_vectors(folder: Path, device: str, scratch: Path) -> None:
    vectors, output = folder / "reference/tpc", scratch / "decoded.root"
    inputs = sorted([*vectors.glob("*/input.*"), *vectors.glob("*/*.root")])
    if not inputs:
        raise click.ClickException(f"{vectors} has no vectors")
    for path in inputs:
        # This vector is made to reach the failures of the track model.
        decode(path, output, device, *(["--allow-dropped-clusters"] if path.parent.name == "edges" else []))
        verdict = run(sys.executable, folder / "tools/check_tpc.py", output, *sorted(path.parent.glob("expected*.npz")))
        click.echo(f"{path.relative_to(vectors)} on {device}: {verdict}")


def entry_bytes(path: Path, branch: str) -> list[bytes]:
    with uproot.open(path) as file:
        return [each.tobytes() for each in file["tpcrec"][branch].array(raw_bytes(), library="np")]


def o2_classes(path: Path) -> set[Layout]:
    with uproot.open(path) as file:
        return {each for each in stored_layouts(file.file) if each.name.startswith("o2::")}


def require(holds: bool, what: str) -> None:
    if not holds:
        raise click.ClickException(f"it is not so that {what}")
    click.echo(what[0].upper() + what[1:])


def check_o2_layout(folder: Path, device: str, scratch: Path) -> None:
    theirs, ours = folder / "reference/tpc/root-file/tpc-compclusters.root", scratch / "copy.root"
    types = ("--input-type", "compressed-clusters", "--output-type", "compressed-clusters")
    run("o2flow-tpc-reco-workflow", *types, "--infile", theirs, "--outfile", ours, "--root-layout", "o2", "--run")
    require(
        entry_bytes(ours, "TPCCompClusters_0") == entry_bytes(theirs, "TPCCompClusters_0")
        and o2_classes(ours) == o2_classes(theirs),
        "a copy of O2's compressed clusters has O2's bytes, classes and checksums",
    )

    theirs, ours = folder / "reference/o2-files/tpc-native-clusters.root", scratch / "sectors.root"
    decode(folder / "reference/tpc/tiny/input.flat", ours, device, "--root-layout", "o2")
    (message,) = (each[VECTOR_HEAD_BYTES:] for each in entry_bytes(theirs, "TPCClusterNative"))
    sectors = [entry_bytes(ours, f"TPCClusterNative_{sector}")[0][VECTOR_HEAD_BYTES:] for sector in range(SECTORS)]
    counts = np.sum([np.frombuffer(each[:COUNTS_BYTES], "<u4") for each in sectors], axis=0, dtype="<u4")
    require(
        counts.tobytes() + b"".join(each[COUNTS_BYTES:] for each in sectors) == message,
        "the sectors' branches together are O2's one branch",
    )
    with ClusterFile(theirs) as their_file, ClusterFile(ours) as our_file:
        read = {file.read(0)[0].message.tobytes() for file in (their_file, our_file)}
    require(read == {message}, "the reader gets those clusters from either file")


def timeframes_to_encode() -> Iterator[tuple[int, NativeClusters, Tracks]]:
    """Every combination of modes, each with tracks as they are simulated and with tracks that turn and jump."""
    rng = np.random.default_rng(1)
    settings = [Conditions(-5.00668, 57025), Conditions(2.002672, 0), Conditions(0, 14257)]
    for modes in range(8):
        truth, tracks = simulate_tpc(100_000, settings[modes % len(settings)], (modes,))
        yield modes, truth, tracks
        turns = np.cumsum(rng.random(len(tracks.legs)) < 0.01).astype(np.uint8)
        yield modes, truth, Tracks(tracks.q2pt[::-1], tracks.lengths, np.roll(tracks.clusters, 5)[::-1], turns)


def digest(*arrays: NDArray[Any]) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]


def check_encoder(device: str, scratch: Path) -> None:
    backend = open_backend(device)
    for number, (timeframe, pinned) in enumerate(zip(timeframes_to_encode(), CONFIRMED_BY_O2, strict=True)):
        (modes, truth, tracks), (input_digest, encoded_digest) = timeframe, pinned
        case = f"timeframe {number} (modes {modes}, {truth.conditions})"
        if digest(truth.message, record_of(truth.conditions), *vars(tracks).values()) != input_digest:
            raise click.ClickException(
                f"the simulated input of {case} has changed, which says nothing about the encoder. The cause is in "
                f"the simulation, or in NumPy {np.__version__}: the digests were made with 2.4.6. If the change is "
                "meant, encode the new input with the encoder of o2flow 0.2.0, and pin those digests."
            )
        path, write = (scratch / "in.flat", write_flat) if number % 3 else (scratch / "in.npz", write_npz)
        write(path, Encoder(backend, modes).encode(truth, tracks))
        with open_compressed(path) as file:
            if (found := digest(file.read(0).message)) != encoded_digest:
                raise click.ClickException(
                    f"the encoder has changed: the input of {case} is the same, but {path.name} has the digest "
                    f"{found}, and what O2 has decoded had {encoded_digest}"
                )
    click.echo(f"All {len(CONFIRMED_BY_O2)} encodings on {device}, in all 8 modes, are those that O2 has decoded")


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--gpu-device", type=click.Choice(BACKEND_NAMES), default="cpu")
def main(folder: Path, gpu_device: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        check_vectors(folder, gpu_device, Path(scratch))
        check_o2_layout(folder, gpu_device, Path(scratch))
        check_wrong_field(folder, gpu_device, Path(scratch))
        check_encoder(gpu_device, Path(scratch))


if __name__ == "__main__":
    main()
