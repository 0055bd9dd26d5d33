"""Checks the TPC commands against O2: our decoder on what O2 has encoded, and O2's on what we have encoded.

FOLDER holds reference/tpc, tools/check_tpc.py, and O2's decoder in tools/o2.
"""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np

from o2flow.compute.backends import BACKEND_NAMES, open_backend
from o2flow.simulation.tpc_timeframes import simulate_tpc
from o2flow.tpc.clusters import NativeClusters, Tracks, first_difference
from o2flow.tpc.compressed_writer import write_flat, write_npz
from o2flow.tpc.conditions import Conditions
from o2flow.tpc.encoder import Encoder


def run(*command: object) -> str:
    result = subprocess.run(list(map(str, command)), stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if result.returncode:
        raise click.ClickException(f"{' '.join(map(str, command))} has failed:\n{result.stdout}{result.stderr}")
    return result.stdout.strip()


def check_vectors(folder: Path, device: str, scratch: Path) -> None:
    vectors, output = folder / "reference/tpc", scratch / "decoded.root"
    inputs = sorted([*vectors.glob("*/input.*"), *vectors.glob("*/*.root")])
    if not inputs:
        raise click.ClickException(f"{vectors} has no vectors")
    for path in inputs:
        types = ["--input-type", "compressed-clusters", "--output-type", "clusters"]
        run("o2flow-tpc-reco-workflow", *types, "--infile", path, "--outfile", output, "--gpu-device", device, "--run")
        verdict = run(sys.executable, folder / "tools/check_tpc.py", output, *sorted(path.parent.glob("expected*.npz")))
        click.echo(f"{path.relative_to(vectors)} on {device}: {verdict}")


def timeframes_to_encode() -> Iterator[tuple[int, NativeClusters, Tracks]]:
    """Every combination of modes, each with tracks as they are simulated and with tracks that turn and jump."""
    rng = np.random.default_rng(1)
    settings = [Conditions(-5.00668, 57025), Conditions(2.002672, 0), Conditions(0, 14257)]
    for modes in range(8):
        truth, tracks = simulate_tpc(100_000, settings[modes % len(settings)], (modes,))
        yield modes, truth, tracks
        turns = np.cumsum(rng.random(len(tracks.legs)) < 0.01).astype(np.uint8)
        yield modes, truth, Tracks(tracks.q2pt[::-1], tracks.lengths, np.roll(tracks.clusters, 5)[::-1], turns)


def check_encoder(folder: Path, device: str, scratch: Path) -> None:
    backend, attached = open_backend(device), 0
    for number, (modes, truth, tracks) in enumerate(timeframes_to_encode()):
        path, write = (scratch / "in.flat", write_flat) if number % 3 else (scratch / "in.npz", write_npz)
        compressed = Encoder(backend, modes).encode(truth, tracks)
        write(path, compressed)
        run(sys.executable, folder / "tools/o2/tpc.py", "decode", path, scratch / "o2.npz")
        with np.load(scratch / "o2.npz") as arrays:
            o2 = NativeClusters.with_counts(arrays["counts"].ravel(), truth.conditions)
            for name in o2.clusters.dtype.names or ():
                o2.clusters[name] = arrays[name]
        if difference := first_difference({"O2": o2, "the truth": truth}):
            raise click.ClickException(f"modes {modes}, {truth.conditions}: {difference}")
        attached += compressed.header.attached
    click.echo(f"O2 decodes what {device} has encoded, in all 8 modes ({attached} attached clusters): all identical")


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--gpu-device", type=click.Choice(BACKEND_NAMES), default="cpu")
def main(folder: Path, gpu_device: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        check_vectors(folder, gpu_device, Path(scratch))
        check_encoder(folder, gpu_device, Path(scratch))


if __name__ == "__main__":
    main()
