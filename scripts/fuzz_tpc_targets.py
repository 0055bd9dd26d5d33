"""Fuzz targets: the TPC's files and conditions objects, and its decoder and encoder."""

from dataclasses import replace
from pathlib import Path
from random import Random
from unittest.mock import patch

import numpy as np
from fuzz_tools import Trial, file_trial, spoilt_array, spoilt_bytes, spoilt_fields, target

import o2flow
from o2flow.compute.cpu import CpuBackend
from o2flow.io.labels import ClusterLabels
from o2flow.io.provenance import VERSION_ONLY
from o2flow.io.root import long_lists
from o2flow.io.root.layouts import part_of
from o2flow.io.root.writer import Branches, Compression, RootWriter
from o2flow.io.root_layout import RootLayout
from o2flow.messages.headers import Timing
from o2flow.messages.table import Table
from o2flow.qc.collector import Collector
from o2flow.simulation.tpc_timeframes import simulate_tpc
from o2flow.tpc.cluster_order import in_order
from o2flow.tpc.clusters import NativeClusters, Tracks, starts_of
from o2flow.tpc.codec.compressed import FLAT_HEADER, CompressedClusters
from o2flow.tpc.codec.conditions import Conditions
from o2flow.tpc.codec.decoder import Decoder, Steering
from o2flow.tpc.codec.encoder import Encoder
from o2flow.tpc.files import condition_files
from o2flow.tpc.files.cluster_file import ClusterFile, ClusterWriter
from o2flow.tpc.files.compressed_file import (
    CompressedTreeWriter,
    object_branches,
    open_compressed,
    write_flat,
    write_npz,
)
from o2flow.tpc.files.sector_branches import sector_branches
from o2flow.tpc.files.track_file import TrackEntry, TrackFile, TrackWriter
from o2flow.tpc.files.trigger_file import TriggerFile, TriggerWriter
from o2flow.tpc.keys import CUT_KEY
from o2flow.tpc.tracking.records import TRACK, TpcTracks
from o2flow.tpc.triggers import TRIGGER
from o2flow.track.field_object import FIELD


def small_timeframe() -> tuple[NativeClusters, Tracks, CompressedClusters]:
    native, tracks = simulate_tpc(1500, Conditions(-5.00668, 14257), (1,))
    return native, tracks, Encoder(CpuBackend()).encode(native, tracks)


def found_tracks(native: NativeClusters, tracks: Tracks) -> TpcTracks:
    """The encoder's tracks, in the tracker's form."""
    table = Table.of(np.zeros(len(tracks.lengths), TRACK))
    table["inner"]["q2pt"], table["clusters"] = tracks.q2pt, tracks.lengths
    table["first_cluster"] = starts_of(tracks.lengths)[:-1]
    return TpcTracks(
        table, tracks.clusters, np.repeat(np.arange(len(native.counts), dtype="u2"), native.counts)[tracks.clusters]
    )


def decoding_trial(path: Path, **how: object) -> Trial:
    """What is read is decoded."""
    decoder = Decoder(CpuBackend(), allows_dropped=True)

    def read(path: Path) -> None:
        with open_compressed(path) as file:
            for entry in range(len(file)):
                decoder.decode(file.read(entry), steering=Steering(7000))

    return file_trial(path, read, **how)


@target
def tpc_flat_file(folder: Path) -> Trial:
    def spoil(rng: Random, sound: bytes) -> bytes:
        end = rng.choice((FLAT_HEADER.itemsize, len(sound)))
        return spoilt_bytes(rng, sound[:end]) + sound[end:]

    write_flat(path := folder / "x.flat", small_timeframe()[2])
    return decoding_trial(path, spoil=spoil)


@target
def tpc_npz_file(folder: Path) -> Trial:
    write_npz(path := folder / "x.npz", small_timeframe()[2])
    return decoding_trial(path)


@target
def tpc_compressed_tree(folder: Path) -> Trial:
    with CompressedTreeWriter(path := folder / "x.root") as writer:
        writer.write(small_timeframe()[2])
    return decoding_trial(path)


def uncompressed_file(folder: Path, branches: Branches) -> Path:
    """So that no checksum of LZ4 keeps the damage from the parser."""
    with RootWriter(path := folder / "x.root", None, compression=Compression.NONE) as writer:
        writer.extend("tpcrec", branches)
    return path


@target
def tpc_compressed_object(folder: Path) -> Trial:
    return decoding_trial(uncompressed_file(folder, object_branches(small_timeframe()[2])))


def encoding_trial(path: Path) -> Trial:
    """What is read is sorted and encoded. Baskets of 1 kB count as long."""
    encoder = Encoder(backend := CpuBackend(), 7)

    def read(path: Path) -> None:
        with patch.object(long_lists, "TASK_BYTES", 8000), ClusterFile(path) as file:
            for entry in range(len(file)):
                native, tracks = file.read(entry)
                with in_order(backend, native) as ordered:
                    encoder.encode(ordered.clusters, tracks)
                if file.has_labels:
                    assert len(file.read_labels(entry).first) == len(native.clusters) + 1

    return file_trial(path, read)


@target
def tpc_cluster_file(folder: Path) -> Trial:
    with ClusterWriter(path := folder / "x.root", with_tracks=True, with_labels=True) as writer:
        native, tracks, _ = small_timeframe()
        numbers = np.arange(len(native.clusters) + 1, dtype=np.uint32)
        writer.write(Timing(0), native, tracks, ClusterLabels(numbers, numbers[1:].astype(np.uint64)))
    return encoding_trial(path)


@target
def tpc_sector_branches(folder: Path) -> Trial:
    two_sectors = list(sector_branches(small_timeframe()[0]).items())[:4]
    return encoding_trial(uncompressed_file(folder, dict(two_sectors)))


def track_trial(folder: Path, layout: RootLayout) -> Trial:
    """What is read is turned into arrays, checked by the quality control, and written in O2's layout."""
    native, tracks, _ = small_timeframe()
    labels = np.arange(len(tracks.lengths), dtype=np.uint64)
    with TrackWriter(path := folder / "x.root", layout=layout) as writer:
        writer.write(TrackEntry(Timing(0), found_tracks(native, tracks), native.counts, labels, -5, 2.58, 8.28))

    def read(path: Path) -> None:
        o2flow.read_tpc_tracks(path)
        with TrackFile(path) as file, TrackWriter(folder / "copy.root", layout=RootLayout.O2) as copy:
            for entry in range(len(file)):
                Collector("run", None).add(None, tpc=file.read(entry))
                copy.write(file.read(entry))

    return file_trial(path, read)


@target
def tpc_track_columns(folder: Path) -> Trial:
    return track_trial(folder, RootLayout.COLUMNS)


@target
def tpc_track_classes(folder: Path) -> Trial:
    return track_trial(folder, RootLayout.O2)


@target
def tpc_trigger_file(folder: Path) -> Trial:
    with TriggerWriter(path := folder / "x.root") as writer:
        writer.write(np.ones(5, TRIGGER))

    def read(path: Path) -> None:
        with TriggerFile(path) as file:
            for entry in range(len(file)):
                file.read(entry)

    return file_trial(path, read)


@target
def tpc_decoder(_: Path) -> Trial:
    """Through the array call, which has no file's checks ahead of it."""
    sound = small_timeframe()[2].members()
    codecs = [o2flow.TpcCodec(keys={CUT_KEY: cut}, allow_dropped_clusters=True) for cut in (0, 1, 7000, 2**31 - 1)]

    def trial(rng: Random) -> None:
        members = dict(sound)
        for name in rng.sample(list(sound), rng.choice((1, 1, 3))):
            spoilt = spoilt_array(rng, np.atleast_1d(sound[name]))
            members[name] = spoilt if sound[name].ndim else spoilt.squeeze()
        rng.choice(codecs).decode(members)

    return trial


@target
def tpc_encoder(_: Path) -> Trial:
    """Whatever it takes must come back from the decoder."""
    sound, sound_tracks, _ = small_timeframe()
    found = found_tracks(sound, sound_tracks)
    encoders, decoder = [Encoder(CpuBackend(), modes) for modes in (0, 2, 4, 6)], Decoder(CpuBackend())

    def trial(rng: Random) -> None:
        clusters = np.resize(spoilt_array(rng, sound.clusters), len(sound.clusters))
        counts = np.resize(spoilt_array(rng, sound.counts), len(sound.counts)) if rng.random() < 0.2 else sound.counts
        native = replace(sound, message=np.concatenate([counts.view(np.uint8), clusters.view(np.uint8)]))
        tracks = rng.choice((sound_tracks, found))
        tracks = spoilt_fields(rng, tracks) if rng.random() < 0.5 else tracks
        back = decoder.decode(rng.choice(encoders).encode(native, tracks))[0]
        assert np.array_equal(back.counts, counts)
        assert sorted(back.clusters.tolist()) == sorted(clusters.tolist())

    return trial


@target
def tpc_sync_signal(folder: Path) -> Trial:
    condition_files.write_sync_signal(folder, condition_files.SyncSignal(10, 14192))
    path = condition_files.SYNC_SIGNAL.file_in(folder)
    return file_trial(path, lambda path: condition_files.parse_sync_signal(path.read_bytes()).cut_of(11))


@target
def tpc_encoding_field(folder: Path) -> Trial:
    kind = replace(FIELD, layouts=(part_of(FIELD.o2_class, "float mL3Current"),))
    kind.write_object(folder, {"mL3Current": -30000.0}, VERSION_ONLY)
    return file_trial(FIELD.file_in(folder), lambda path: condition_files.parse_encoding_field(path.read_bytes()))
