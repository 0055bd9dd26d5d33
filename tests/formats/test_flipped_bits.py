"""A flipped bit in a file of ours is an error, or changes no value."""

import itertools
import pickle
import random
from pathlib import Path

import numpy as np
import pytest
import uproot
from click.testing import CliRunner
from its_runs import run, simulated

from o2flow.errors import FormatError, UserError
from o2flow.framework.processes.whole_files import whole_file
from o2flow.io.kinds import FLAT
from o2flow.io.root import seal
from o2flow.io.root.disk import Disk
from o2flow.its.files.cluster_file import ClusterFile
from o2flow.its.files.condition_files import parse_dictionary
from o2flow.its.files.result_tables import read_track_table
from o2flow.its.files.track_file import TrackEntry, TrackWriter, read_tracks
from o2flow.qc.collector import Collector
from o2flow.qc.run_file import read_run, write_run
from o2flow.simulation.sample import SimulationOptions, write_sample
from o2flow.simulation.truth import read_truth
from o2flow.tpc.files.cluster_file import ClusterFile as TpcClusterFile
from o2flow.tpc.files.compressed_file import open_compressed, write_flat, write_npz
from o2flow.track.field_object import parse_field
from o2flow.workflows import sim, track_points

FLIPS = 150
OLD = Path(__file__).parent / "release-0.2.0"


def entries(opener, read=lambda file, entry: file.read(entry)):
    def read_all(path):
        with opener(path) as file:
            return [read(file, entry) for entry in range(len(file))]

    return read_all


COMPRESSED = entries(open_compressed, lambda file, entry: file.read(entry).members())
READERS = {
    "o2trac_its.root": lambda path: list(read_tracks(path)),
    "o2clus_its.root": entries(ClusterFile, lambda file, entry: (file.read(entry), file.read_labels(entry))),
    "tpc-true-clusters.root": entries(TpcClusterFile),
    "tpc-compclusters.root": COMPRESSED,
    "its-qc.root": lambda path: [(run := read_run(path)).facts, [each.values() for each in run.histograms.values()]],
    "ccdb/GLO/Config/GRPMagField/snapshot.root": lambda path: parse_field(path.read_bytes()),
    "ccdb/ITS/Calib/ClusterDictionary/snapshot.root": lambda path: parse_dictionary(path.read_bytes()),
    "truth.npz": read_truth,
    "one.npz": COMPRESSED,
    "one.flat": COMPRESSED,
    "tracks.csv": read_track_table,
    "tracks.parquet": read_track_table,
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    write_sample(folder, SimulationOptions(timeframes=2, events=10, tpc_clusters=500))
    entry, collector = TrackEntry(0, 0, 0, run(simulated(events=10), {})[0], None), Collector("run", None)
    with TrackWriter(folder / "o2trac_its.root") as writer:
        writer.write(entry)
    collector.add(entry)
    write_run(folder / "its-qc.root", collector.run)
    with open_compressed(folder / "tpc-compclusters.root") as file, whole_file(folder / "one.flat", FLAT) as flat:
        write_npz(folder / "one.npz", file.read(0))
        write_flat(flat, file.read(0))
    CliRunner().invoke(sim.main, f"--detector its3 --events 3 --output-dir {folder}/points")
    for name in ("tracks.csv", "tracks.parquet"):
        CliRunner().invoke(track_points.main, f"{folder}/points/points.csv --detector its3 -o {folder / name}")
    return folder


@pytest.mark.parametrize("name", READERS)
def test_no_flip_gives_another_value(folder, name):
    """A third each lies among the headers at the start, among the directories at the end, and anywhere."""
    path, dice = folder / name, random.Random(name)
    sound, values, noticed = path.read_bytes(), pickle.dumps(READERS[name](path)), 0
    for number in range(FLIPS):
        place = dice.choice([range(len(sound))[:2000], range(len(sound))[-3000:], range(len(sound))][number % 3])
        spoilt = bytearray(sound)
        spoilt[place] ^= 1 << dice.randrange(8)
        path.write_bytes(spoilt)
        try:
            assert pickle.dumps(READERS[name](path)) == values, f"byte {place}"
        except UserError:
            noticed += 1

    assert noticed > FLIPS / 2


def test_a_seal_holds_for_any_writes_and_reads(tmp_path):
    dice = random.Random(1)
    content = bytearray(dice.randbytes(900_000))
    disk, ends = Disk(tmp_path / "file"), sorted(dice.sample(range(900_000), 40))
    for start, end in itertools.pairwise([0, *ends, 900_000]):
        disk.append([(b"", (), bytes(content[start:end]))])
    rewritten = {start: dice.randbytes(dice.randrange(1, 200)) for start in (0, 700, ends[20] - 1, 899_800)}
    disk.finish(rewritten)
    disk.close()
    for start, part in rewritten.items():
        content[start : start + len(part)] = part

    with (tmp_path / "file").open("r+b") as file:
        for start in range(0, 900_000, 9973):
            (stream := seal.checked(file, 900_000)).seek(start)
            assert stream.read(200) == content[start : start + 200]
            file.seek(start)
            file.write(bytes([content[start] ^ 4]))
            (stream := seal.checked(file, 900_000)).seek(max(start - 100, 0))
            with pytest.raises(FormatError, match="do not match their checksum"):
                stream.read(dice.randrange(101, 300))
            file.seek(start)
            file.write(content[start : start + 1])


def test_a_file_that_another_program_has_added_to_is_still_read(tmp_path):
    with TrackWriter(tmp_path / "tracks.root") as writer:
        writer.write(TrackEntry(7, 0, 0, run(simulated(events=10), {})[0]))
    with uproot.update(tmp_path / "tracks.root") as file:
        file["mine"] = np.histogram(np.random.default_rng(1).random(9999), 999)

    assert [entry.tf_counter for entry in read_tracks(tmp_path / "tracks.root")] == [7]


def test_an_edited_table_is_read_as_it_is(folder, tmp_path):
    CliRunner().invoke(track_points.main, f"{folder}/points/points.csv --detector its3 -o {tmp_path}/tracks.csv")
    (tmp_path / "tracks.csv").write_text("".join((tmp_path / "tracks.csv").read_text().splitlines(True)[:3]))

    assert len(read_track_table(tmp_path / "tracks.csv")[0]) == 2


def test_a_file_of_0_2_0_has_no_seal_and_is_read():
    assert parse_field((OLD / "field.root").read_bytes()) == -5
