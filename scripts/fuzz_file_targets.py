"""Fuzz targets: the ITS's digit, cluster and track files, and the other files and messages that o2flow stores."""

import io
from pathlib import Path
from random import Random

import msgpack
import numpy as np
import xxhash
from fuzz_tools import Trial, file_trial, spoilt_array, spoilt_bytes, spoilt_fields, spoilt_tree, target

from o2flow.compute.cpu import CpuBackend
from o2flow.errors import UserError
from o2flow.io.labels import encode_labels, parse_labels
from o2flow.io.o2_classes import O2_CLASSES
from o2flow.io.root.streaming import Stream
from o2flow.io.root.vector_reader import unsplit_columns
from o2flow.io.root.writer import Compression, RootWriter
from o2flow.io.timeframe_file import TimeframeFile, TimeframeWriter
from o2flow.its.clustering.clusterer import Clusterer
from o2flow.its.clustering.settings import clusterer_settings
from o2flow.its.event_frames import of_clusters, refiled
from o2flow.its.files.cluster_file import ClusterFile, ClusterWriter
from o2flow.its.files.digit_file import DigitFile, DigitWriter
from o2flow.its.files.o2_tracks import o2_branches
from o2flow.its.files.track_file import TrackEntry, TrackWriter, read_tracks
from o2flow.its.labels import label_tracks
from o2flow.its.settings import make_settings
from o2flow.its.tracker import Tracker
from o2flow.messages import headers, records
from o2flow.messages.data_type import DataType
from o2flow.qc.collector import Collector
from o2flow.qc.run_file import read_run, write_run
from o2flow.simulation.matching import in_terms_of_truth
from o2flow.simulation.sample import Sample, SimulationOptions, simulate
from o2flow.simulation.scoring import score_tracks
from o2flow.simulation.truth import read_truth, write_truth
from o2flow.simulation.truth_files import open_truth


def small_sample() -> tuple[Sample, Tracker]:
    sample = simulate(SimulationOptions(events=4, frames=3, noise=1e-9, repeats=0.3))
    tracker = Tracker(CpuBackend(), make_settings("async", "pp", {}))
    tracker.set_conditions(sample.conditions)
    return sample, tracker


def track_entry(sample: Sample, tracker: Tracker) -> TrackEntry:
    timeframe = sample.timeframes[0]
    result = tracker.run(timeframe.clusters)[0]
    return TrackEntry(0, 0, 0, result, label_tracks(result.track_clusters, timeframe.labels)[0])


@target
def digit_file(folder: Path) -> Trial:
    """What is read is clustered."""
    sample = small_sample()[0]
    timeframe, clusterer = sample.timeframes[0], Clusterer(CpuBackend(), clusterer_settings({}), sample.shapes)
    with DigitWriter(path := folder / "itsdigits.root") as writer:
        writer.write(timeframe.digits, timeframe.digit_labels)

    def read(path: Path) -> None:
        with DigitFile(path) as file:
            for entry in range(len(file)):
                clusterer.run(file.read(entry), file.read_labels(entry))

    return file_trial(path, read)


@target
def cluster_file(folder: Path) -> Trial:
    """What is read is tracked."""
    sample, tracker = small_sample()
    with ClusterWriter(path := folder / "o2clus_its.root") as writer:
        writer.write(sample.timeframes[0].clusters, sample.timeframes[0].labels)

    def read(path: Path) -> None:
        with ClusterFile(path) as file:
            for entry in range(len(file)):
                label_tracks(tracker.run(file.read(entry))[0].track_clusters, file.read_labels(entry))

    return file_trial(path, read)


@target
def cluster_arrays(_: Path) -> Trial:
    sample, tracker = small_sample()
    return lambda rng: tracker.run(spoilt_fields(rng, sample.timeframes[0].clusters), lists_contributors=True)


@target
def labels(_: Path) -> Trial:
    sample, tracker = small_sample()
    sound, tracks = encode_labels(sample.timeframes[0].labels), track_entry(sample, tracker).reconstruction

    def trial(rng: Random) -> None:
        cut = rng.choice((60, len(sound)))  # The header is short.
        parsed = parse_labels(spoilt_bytes(rng, sound[:cut]) + sound[cut:])
        if len(parsed.first) == len(sample.timeframes[0].labels.first):  # as a file's reader demands
            label_tracks(tracks.track_clusters, parsed)

    return trial


@target
def track_file(folder: Path) -> Trial:
    """What is read is scored, and goes through the quality control."""
    sample, tracker = small_sample()
    with TrackWriter(path := folder / "o2trac_its.root") as writer:
        writer.write(track_entry(sample, tracker))
    write_truth(folder / "truth.npz", sample.truth)
    truth = open_truth(folder)

    def read(path: Path) -> None:
        entries = list(read_tracks(path))
        for entry in entries:
            Collector("run", truth).add(entry, sample.timeframes[0].clusters)
        score_tracks(sample.truth, [entry.reconstruction for entry in entries])

    return file_trial(path, read)


@target
def o2_track_file(folder: Path) -> Trial:
    """As O2 has it, and without compression, whose checksums would refuse most spoilt bytes."""
    sample, tracker = small_sample()
    with TrackWriter(path := folder / "o2trac_its.root", root_layout="o2") as writer:
        writer.write(track_entry(sample, tracker))
    (entry,) = read_tracks(path)
    with RootWriter(path, None, compression=Compression.NONE) as plain:
        plain.extend("o2sim", o2_branches(entry.reconstruction, entry.labels, entry.annotations))
    return file_trial(
        path, lambda path: score_tracks(sample.truth, [each.reconstruction for each in read_tracks(path)])
    )


@target
def unsplit_vector(_: Path) -> Trial:
    state = {
        "mX": 1,
        "mAlpha": 2,
        "mP": range(5),
        "mAbsCharge": 1,
        "mPID": {"mID": 2},
        "mUserField": 0,
        "mC": range(15),
    }
    track = state | {"mParamOut": state, "mClusRef": {"mData": 7}, "mChi2": 3, "mPattern": 127, "mClusterSizes": 0}
    (stream := Stream(O2_CLASSES)).vector("o2::its::TrackITS", [track] * 3)
    sound = b"".join(piece.to_bytes() for piece in stream.pieces())
    return lambda rng: unsplit_columns(spoilt_bytes(rng, sound), "o2::its::TrackITS", O2_CLASSES)


@target
def event_frames(_: Path) -> Trial:
    timeframe = small_sample()[0].timeframes[0]
    frames = timeframe.clusters.frames
    sound = of_clusters(frames, timeframe.labels)
    return lambda rng: refiled(spoilt_array(rng, sound), frames, frames[1:])


@target
def truth_file(folder: Path) -> Trial:
    """Half of the trials spoil an array, since the archive's checksums refuse most spoilt bytes."""
    sample, tracker = small_sample()
    entry, clusters = track_entry(sample, tracker), sample.timeframes[0].clusters
    write_truth(path := folder / "truth.npz", sample.truth)

    def spoil(rng: Random, sound: bytes) -> bytes:
        if rng.random() < 0.5:
            return spoilt_bytes(rng, sound)
        name = rng.choice(list(sample.truth))
        np.savez(stream := io.BytesIO(), **sample.truth | {name: spoilt_array(rng, sample.truth[name])})
        return stream.getvalue()

    def read(path: Path) -> None:
        truth = read_truth(path)
        score_tracks(truth, [in_terms_of_truth(truth, 0, clusters, entry.reconstruction)])
        Collector("run", open_truth(path)).add(entry, clusters)

    return file_trial(path, read, spoil)


@target
def tpc_truth_file(folder: Path) -> Trial:
    truth = simulate(SimulationOptions(events=1, tpc=True)).truth

    def trial(rng: Random) -> None:
        name = rng.choice(list(truth))
        np.savez(folder / "truth.npz", **truth | {name: spoilt_array(rng, truth[name])})
        open_truth(folder).tpc(0)

    return trial


@target
def histogram_file(folder: Path) -> Trial:
    (collector := Collector("run", None)).add(track_entry(*small_sample()))
    write_run(path := folder / "its-qc.root", collector.run)
    return file_trial(path, read_run)


def timeframe() -> records.Timeframe:
    arrays = {DataType("ITS", "A"): np.arange(6).reshape(2, 3), DataType("ITS", "B", 1): np.zeros(2, "u2,3f4")}
    return records.Timeframe(headers.Timing(1, 32, 5, 7), arrays)


@target
def timeframe_file(folder: Path) -> Trial:
    writer = TimeframeWriter(path := folder / "run.o2tf")
    writer.write(timeframe())
    writer.close()

    def read(path: Path) -> None:
        with TimeframeFile(path) as file:
            for entry in range(len(file)):
                file.read(entry)

    return file_trial(path, read)


@target
def record_header(_: Path) -> Trial:
    """Of timeframe files and proxies, with a checksum that fits."""
    header, payloads = records.encode_record(0, timeframe())
    magic, version, sound, _ = msgpack.unpackb(header)

    def trial(rng: Random) -> None:
        body = spoilt_message(rng, sound)
        decoded = records.decode_header(msgpack.packb((magic, version, body, xxhash.xxh3_64_intdigest(body))), 0)
        if decoded.timing:
            records.decode_timeframe(decoded, payloads)

    return trial


@target
def message_header(_: Path) -> Trial:
    part = headers.Part(DataType("ITS", "A"), "'<i4'", (3,), None, headers.Segment(0, 1, 4096))
    condition = headers.Condition(headers.ConditionRequest("A/B", 1, None, False), "v", "here", 0, 9)
    sound = [headers.encode("sender", each) for each in (headers.Data(0, headers.Timing(0), (part,)), condition)]

    def trial(rng: Random) -> None:
        try:
            headers.decode(spoilt_message(rng, rng.choice(sound)))
        except ValueError as error:  # These come from o2flow's own processes, so damage is no fault of the user's.
            raise UserError from error

    return trial


def spoilt_message(rng: Random, sound: bytes) -> bytes:
    if rng.random() < 0.5:
        return spoilt_bytes(rng, sound)
    return msgpack.packb(spoilt_tree(rng, msgpack.unpackb(sound)), unicode_errors="surrogatepass")
