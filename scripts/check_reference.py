"""Checks o2flow against samples that O2 itself has written and reconstructed.

FOLDER holds reference/its/{smoke,pp,pbpb}, reference/{ccdb,quirks,o2-files} and tools/score_its.py.
"""

import itertools
import json
import shlex
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np
import uproot

from o2flow.compute.backends import open_backend
from o2flow.devices.its.conditions import ConditionsReader
from o2flow.its import event_frames
from o2flow.its.files.cluster_file import CLUSTER_FILE_NAME, ClusterFile
from o2flow.its.files.track_file import TrackEntry, read_tracks
from o2flow.its.records import FrameFlag, MeanVertex, Reconstruction
from o2flow.its.report import Report
from o2flow.its.settings import make_settings
from o2flow.its.tracker import Tracker

BEAM_TYPES = {"pp": "pp", "pbpb": "PbPb"}
BARS = {"sync": "parity", "async": "ahead"}
FRAME_WITHOUT_RECORD = 5


def check_space_points(reference: Path, device: str) -> None:
    tracker = Tracker(open_backend(device), make_settings(None, "pp", {}))
    tracker.set_conditions(ConditionsReader(f"file://{reference}/ccdb").at())
    with ClusterFile(reference / "its/smoke" / CLUSTER_FILE_NAME) as file:
        points = tracker.space_points(file.read(0))
    o2 = np.load(reference / "its/smoke/decoded.npz")
    for ours, theirs in {"frame": "rof", "layer": "layer", "pixels": "size", "alpha": "alpha"}.items():
        np.testing.assert_array_equal(points[ours], o2[theirs])
    np.testing.assert_array_equal([points["variance_y"], points["variance_z"]], [o2["sigmaY2"], o2["sigmaZ2"]])

    x, y, z, alpha = (points[name].astype(float) for name in ("x", "y", "z", "alpha"))
    turned = {"xTF": x * np.cos(alpha) + y * np.sin(alpha), "yTF": y * np.cos(alpha) - x * np.sin(alpha), "zTF": z}
    misses = np.abs([values - o2[name] for name, values in ({"x": x, "y": y, "z": z} | turned).items()])
    steps = misses / np.spacing(np.float32(np.sqrt(x**2 + y**2 + z**2)))
    click.echo(
        f"{len(points)} space points on {device}: at most {misses.max():.1e} cm, {steps.max():.1f} float32 steps off"
    )
    if not steps.max() <= 4:
        raise click.ClickException("the space points differ from O2's by more than rounding")


def check_quirks(reference: Path, devices: list[str], mode: str) -> None:
    """The cluster files are edits of a clean one."""
    conditions = ConditionsReader(f"file://{reference}/ccdb").at()

    def track(name: str, beam: tuple[float, float] | None = None) -> tuple[Reconstruction, Report, str]:
        settings = make_settings(mode, None, {"ITSCATrackerParam.overrideBeamEstimation": "true"} if beam else {})
        trackers = [Tracker(open_backend(device), settings) for device in devices]
        for tracker in trackers:
            tracker.set_conditions(
                replace(conditions, mean_vertex=MeanVertex(*beam, 0, 0, 0, 0)) if beam else conditions
            )
        with ClusterFile(reference / f"quirks/{name}.root") as file:
            outcomes = [tracker.run(file.read(0)) for tracker in trackers]
        if len({tuple(array.tobytes() for array in vars(result).values()) for result, _ in outcomes}) > 1:
            raise click.ClickException(f"{name} in {mode} mode differs between the CPU and the GPU")
        result, report = outcomes[0]
        counts = f"{name}, {mode}: {len(result.tracks)} tracks, {len(result.vertices)} vertices"
        return result, report, "; ".join([counts, f"{report.repeats} repeats", *report.warnings()])

    def shares(result: Reconstruction) -> tuple[float, float]:
        return len(result.tracks) / len(clean.tracks), len(result.vertices) / len(clean.vertices)

    clean, report, finding = track("clean")
    require(finding, not report.warnings() and not report.repeats)
    result, _, finding = track("layer-0-off")
    require(finding, min(shares(result)) > 0.8 and "layer 0 " in finding)
    result, _, finding = track("hot-pixels")
    require(finding, abs(shares(result)[1] - 1) <= 0.03 and "300 hot pixel" in finding)
    result, _, finding = track("repeated-clusters")
    require(finding, np.allclose(shares(result), 1, rtol=0, atol=[0.02, 0.03]))

    result, report, finding = track("repeated-frame")
    is_same = np.array_equal(result.tracks["inner"], clean.tracks["inner"])
    require(finding, is_same and len(report.frames_with(FrameFlag.REPEATED)) == 1 and "1 readout frame" in finding)
    # A frame less would move the beam that is found, and half a µm can decide between two clusters.
    clean, (result, _, finding) = track("clean", report.beam)[0], track("clusters-in-no-frame", report.beam)
    is_same = np.array_equal(result.track_clusters, clean.track_clusters[clean.tracks["frame"] != FRAME_WITHOUT_RECORD])
    require(finding, is_same and "lie in no readout frame" in finding)


def check_track_files(reference: Path) -> None:
    """The JSON has what O2's classes read back from either file."""
    expected = json.loads((reference / "o2-files/o2trac_its.json").read_text())
    for name in "o2trac_its.root", "o2trac_its-unsplit.root":
        entries = list(read_tracks(reference / "o2-files" / name))
        for entry, theirs in zip(entries, expected, strict=True):
            np.testing.assert_equal(in_terms_of_o2(entry), known_to_o2flow(theirs))
        tracks = sum(len(entry.reconstruction.tracks) for entry in entries)
        require(f"{name}: {tracks} tracks in {len(entries)} entries, as O2 reads them", tracks > 0)


def in_terms_of_o2(entry: TrackEntry) -> dict[str, Any]:
    result, notes = entry.reconstruction, entry.annotations
    lists = {"ITSTrackMCTruth": entry.labels, "ITSVertexMCTruth": notes.vertex_labels}

    def state(values: np.void) -> list[Any]:
        return [
            values["x"],
            values["alpha"],
            [values[name] for name in ("y", "z", "snp", "tgl", "q2pt")],
            values["cov"],
        ]

    def track(values: np.void, clusters: Any, is_shared: bool) -> list[Any]:
        sizes = int(values["cluster_sizes"]) | int(values["next_frame"]) << 28 | int(is_shared) << 29
        layers = sum(1 << layer for layer in np.flatnonzero(clusters >= 0))
        return [*map(state, values[["inner", "outer"]]), values["chi2"], layers, sizes, clusters[clusters >= 0][::-1]]

    def vertex(values: np.void, is_upc: bool) -> list[Any]:
        return [[values[axis] for axis in "xyz"], values["cov"], values["contributors"], 2 * is_upc, values["frame"]]

    assert notes.shares_clusters is not None and notes.vertex_is_upc is not None
    return lists | {
        "ITSVertexMCPurity": notes.vertex_purities,
        "ITSTrack": list(map(track, np.asarray(result.tracks), result.track_clusters, notes.shares_clusters)),
        "Vertices": list(map(vertex, np.asarray(result.vertices), notes.vertex_is_upc)),
        "ITSTracksROF": result.track_frames.tolist(),
        "VerticesROF": result.vertex_frames.tolist(),
    }


def known_to_o2flow(entry: dict[str, Any]) -> dict[str, Any]:
    def members(values: dict[str, Any], names: str) -> list[Any]:
        return [values[name] for name in names.split()]

    def track(values: dict[str, Any]) -> list[Any]:
        states = [members(each, "mX mAlpha mP mC") for each in (values, values["mParamOut"])]
        clusters = entry["ITSTrackClusIdx"][values["firstClusterEntry"] :][: values["nClusters"]]
        return [*states, values["mChi2"], values["mPattern"] & 0xFFFF, values["mClusterSizes"], clusters]

    return {
        **{name: np.array(entry[name], np.uint64) for name in ("ITSTrackMCTruth", "ITSVertexMCTruth")},
        "ITSVertexMCPurity": entry["ITSVertexMCPurity"],
        "ITSTrack": list(map(track, entry["ITSTrack"])),
        "Vertices": [members(each, "mPos mCov mNContributors mBits mTimeStamp") for each in entry["Vertices"]],
        **{
            name: [members(each, "orbit bc mFirstEntry mEntries") for each in entry[name]]
            for name in ("ITSTracksROF", "VerticesROF")
        },
    }


def check_event_frames(reference: Path) -> None:
    """O2's digitiser also counts frames that a collision might have reached, so the labels' must lie within its own."""
    with ClusterFile(reference / "its/pp" / CLUSTER_FILE_NAME) as file:
        ours, theirs = event_frames.of_clusters(file.read(0).frames, file.read_labels(0)), file.read_event_frames(0)
    assert theirs is not None
    ours = ours[ours["first_frame"] >= 0]
    theirs = theirs[ours["event"]]
    is_within = (theirs["min_rof"] <= ours["min_rof"]) & (ours["max_rof"] <= theirs["max_rof"])
    require(
        f"the frames of {is_within.sum()} of {len(ours)} collisions lie within O2's", 0 < is_within.sum() == len(ours)
    )


def require(finding: str, is_right: bool) -> None:
    if not is_right:
        raise click.ClickException(f"wrong: {finding}")
    click.echo(finding)


def run_pipe(reference: Path, sample: str, mode: str, device: str, output: Path) -> None:
    backend = "" if device == "cpu" else f"--use-gpu-workflow --gpu-device {device}"
    pipe = f"""
        o2flow-its-cluster-reader-workflow --input-dir {shlex.quote(str(reference / "its" / sample))} |
        o2flow-its-reco-workflow --clusters-from-upstream --tracking-mode {mode} {backend} \
            --disable-root-output --disable-mc |
        o2flow-its-track-writer-workflow --disable-mc --outfile {shlex.quote(str(output))} \
            --condition-backend {shlex.quote(f"file://{reference}/ccdb")} -b --run"""
    run = subprocess.run(pipe, shell=True, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if run.returncode:
        raise click.ClickException(f"the pipe failed:\n{run.stdout}{run.stderr}")
    if f"the beam type is {BEAM_TYPES[sample]}, from the data" not in run.stdout or run.stdout.count("beam type") > 1:
        raise click.ClickException(f"the beam type of {sample} is not found in its data")


def branch_bytes(path: Path) -> dict[str, list[bytes]]:
    with uproot.open(path) as file:
        return {
            name: [entry.tobytes() for entry in column] for name, column in file["o2sim"].arrays(library="np").items()
        }


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.option("--gpu-device", type=click.Choice(["cuda", "hip"]), help="Also run on this GPU, and compare the bits.")
def main(folder: Path, gpu_device: str | None) -> None:
    reference, devices = folder / "reference", ["cpu", *filter(None, [gpu_device])]
    check_track_files(reference)
    check_event_frames(reference)
    for device in devices:
        check_space_points(reference, device)
    for mode in BARS:
        check_quirks(reference, devices, mode)
    with tempfile.TemporaryDirectory() as scratch:
        for sample, mode in itertools.product(BEAM_TYPES, BARS):
            outputs = [Path(scratch, f"{device}.root") for device in devices]
            for device, output in zip(devices, outputs, strict=True):
                run_pipe(reference, sample, mode, device, output)
            score = [folder / "tools/score_its.py", reference / "its" / sample, outputs[-1], "--mode", mode]
            if subprocess.run([sys.executable, *score, "--bar", BARS[mode]]).returncode:
                raise click.ClickException(f"{sample} in {mode} mode misses the bar {BARS[mode]}")
            if gpu_device:
                if branch_bytes(outputs[0]) != branch_bytes(outputs[1]):
                    raise click.ClickException(f"{sample} in {mode} mode differs between the CPU and the GPU")
                click.echo(f"{sample} {mode}: every branch has the same bits on cpu and {gpu_device}")


if __name__ == "__main__":
    main()
