"""Fuzz targets: the files of vertices and V0s, and AO2D.root."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from unittest import mock

from fuzz_file_targets import track_entry
from fuzz_tools import Trial, file_trial, target

import o2flow
from o2flow.barrel.aod.records import AodEntry, AodRows
from o2flow.barrel.aod.writer import AodWriter, merge_aods
from o2flow.barrel.chain import BarrelChain, Products, Vertexing, find_vertices
from o2flow.barrel.checks import check_collisions, check_v0s
from o2flow.barrel.files.primary_vertex_file import PrimaryVertexEntry, PrimaryVertexFile, PrimaryVertexWriter
from o2flow.barrel.files.secondary_vertex_file import V0Entry, V0File, V0Writer
from o2flow.barrel.frame_times import timed_frames
from o2flow.barrel.settings import Step, chain_settings
from o2flow.compute.cpu import CpuBackend
from o2flow.io.provenance import Provenance
from o2flow.io.root.writer import Compression
from o2flow.its.frames import Readout
from o2flow.its.settings import make_settings
from o2flow.its.tracker import Tracker
from o2flow.simulation.sample import SimulationOptions, simulate


def vertexed(*steps: Step) -> tuple[Vertexing, Callable[[Vertexing], Products]]:
    """Sound results, and a call that checks given ones as a device does, and takes them through these steps."""
    sample, backend = simulate(SimulationOptions(events=20, frames=5, noise=1e-9)), CpuBackend()
    tracker = Tracker(backend, make_settings("async", "pp", {}))
    tracker.set_conditions(sample.conditions)
    result, bz = track_entry(sample, tracker).reconstruction, sample.conditions.bz
    chain, sound = BarrelChain(backend, chain_settings(steps, {}), bz, None), find_vertices(backend, result, bz)
    assert sound.v0s

    def go_on(given: Vertexing) -> Products:
        tracks, frames = len(result.tracks), result.track_frames
        check_collisions(given.collisions, given.associations, given.beam, tracks, len(frames))
        if given.v0s:
            check_v0s(given.v0s, tracks, len(given.collisions))
        return chain.run(result, timed_frames(frames, None, Readout()), given)

    return sound, go_on


@target
def primary_vertex_file(folder: Path) -> Trial:
    """What is read is searched for V0s, and becomes AO2D's rows."""
    sound, go_on = vertexed(Step.V0S, Step.AOD)
    with PrimaryVertexWriter(path := folder / "o2_primary_vertex.root") as writer:
        writer.write(PrimaryVertexEntry(0, 0, 0, sound.collisions, sound.associations, sound.beam))

    def read(path: Path) -> None:
        with PrimaryVertexFile(path) as file:
            for entry in map(file.read, range(len(file))):
                write_aod(folder / "AO2D.root", go_on(Vertexing(entry.vertices, entry.associations, entry.beam)))

    return file_trial(path, read)


@target
def v0_file(folder: Path) -> Trial:
    """What is read becomes AO2D's rows."""
    sound, go_on = vertexed(Step.AOD)
    assert sound.v0s
    with V0Writer(path := folder / "o2_secondary_vertex.root") as writer:
        writer.write(V0Entry(0, 0, 0, sound.v0s), len(sound.collisions))

    def read(path: Path) -> None:
        with V0File(path) as file:
            for entry in range(len(file)):
                go_on(replace(sound, v0s=file.read(entry).v0s))

    return file_trial(path, read)


def write_aod(path: Path, products: Products) -> None:
    """Without compression, whose checksums would refuse most spoilt bytes."""
    rows = AodRows(*(products.tables[f"aod_{name}"] for name in ("collisions", "tracks", "v0s")))
    with mock.patch("o2flow.io.root.flat_trees.lz4_frame", bytes), AodWriter(path) as writer:
        writer._compression = Compression.NONE
        writer.write(AodEntry(0, 0, 0, rows, -5))


@target
def aod_file(folder: Path) -> Trial:
    """What is read is analysed, and merged."""
    sound, go_on = vertexed(Step.AOD)
    write_aod(path := folder / "AO2D.root", go_on(sound))

    def read(path: Path) -> None:
        o2flow.read_aod(path)
        merge_aods([path], folder / "merged.root", Provenance())

    return file_trial(path, read)
