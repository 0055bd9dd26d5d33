import subprocess
import sys
import time

import numpy as np
import pytest
from click.testing import CliRunner

from o2flow.configs.loader import load_detector
from o2flow.devices.its.conditions import ConditionsReader
from o2flow.errors import UserError
from o2flow.its.files.cluster_file import ClusterFile
from o2flow.simulation import sample
from o2flow.simulation.sample import SimulationOptions, simulate, write_sample
from o2flow.simulation.truth import read_truth
from o2flow.workflows.sim import main

COMMAND = [sys.executable, "-c", "from o2flow.workflows.sim import main; main()"]
SMALL = SimulationOptions(events=2)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_the_files_hold_the_sample(tmp_path):
    options = ["--timeframes", "2", "--events", "4", "--seed", "9", "--bz", "2", "--beam-x", "0.1", "--beam-y", "-0.2"]
    subprocess.run([*COMMAND, "--output-dir", tmp_path / "new" / "a:b", *options], check=True)

    folder = tmp_path / "new" / "a:b"
    expected = simulate(SimulationOptions(timeframes=2, events=4, seed=9, bz=2, beam_x=0.1, beam_y=-0.2))
    assert sorted(path.name for path in folder.iterdir()) == ["ccdb", "o2clus_its.root", "truth.npz"]
    np.testing.assert_equal(read_truth(folder / "truth.npz"), expected.truth)
    stored = ConditionsReader(f"file://{folder}/ccdb").at()
    for name in ("bz", "chips", "dictionary", "mean_vertex"):
        np.testing.assert_equal(getattr(stored, name), getattr(expected.conditions, name))
    assert (stored.beam_type, stored.alpide_param["roFrameLengthInBC"]) == ("pp", 198)
    with ClusterFile(folder / "o2clus_its.root") as file:
        assert len(file) == 2
        assert all(map(np.array_equal, vars(file.read(1)).values(), vars(expected.timeframes[1].clusters).values()))
        np.testing.assert_equal(vars(file.read_labels(1)), vars(expected.timeframes[1].labels))


@pytest.mark.parametrize("option", ["--help", "--version"])
def test_help_and_version_work(option):
    assert CliRunner().invoke(main, [option]).exit_code == 0


def test_a_refusal_is_one_line(tmp_path):
    result = subprocess.run([*COMMAND, "--events", "-1"], cwd=tmp_path, capture_output=True, text=True)

    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "number of events" in result.stderr
    assert contents(tmp_path) == {}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"beam_type": "pPb"}, "one of pp, PbPb"),
        ({"timeframes": 0}, "timeframes"),
        ({"events": 10**400}, "events"),
        ({"events": 1000, "timeframes": 1000}, "events in all timeframes"),
        ({"frames": 0}, "frames"),
        ({"seed": -1}, "seed"),
        ({"bz": float("nan")}, "field"),
        ({"beam_y": 5}, "beam's y"),
        ({"dead_chips": 2}, "share of dead chips"),
        ({"misalignment": -1}, "misalignment"),
        ({"late_clusters": 0.1, "frames": 1}, "at least 2 frames"),
        ({"beam_type": "cosmics", "beam_x": 0.1}, "cosmics have no beam"),
        ({"repeats": 1.5}, "share of repeats"),
        ({"repeats": 0.1, "frames": 1}, "--repeats needs at least 2 frames"),
        ({"hot_pixels": -1}, "number of hot pixels"),
        ({"hot_pixels": 10**6, "frames": 500}, "a timeframe would have"),
        ({"digits": True, "detector": load_detector("its3")}, "need chips"),
        ({"noise": 0.5}, "a timeframe would have"),
        ({"beam_type": "PbPb", "events": 100_000}, "a timeframe would have"),
        ({"beam_type": "PbPb", "events": 100, "timeframes": 5000}, "the sample would have"),
    ],
)
def test_absurd_settings_are_refused(options, cause):
    with pytest.raises(UserError, match=cause):
        SimulationOptions(**options)


def test_an_earlier_sample_is_replaced(tmp_path):
    write_sample(tmp_path, SMALL)
    write_sample(tmp_path, SimulationOptions(events=0, noise=0, bz=1))

    assert len(read_truth(tmp_path / "truth.npz")["event_z"]) == 0
    assert ConditionsReader(f"file://{tmp_path}/ccdb").at().bz == 1


@pytest.mark.parametrize("name", ["o2clus_its.root", "truth.npz", "ccdb/ITS/Config/Geometry/snapshot.root", "ccdb"])
def test_other_files_are_never_replaced(tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("real data")
    before = contents(tmp_path)

    with pytest.raises(UserError, match="exists"):
        write_sample(tmp_path, SMALL)

    assert contents(tmp_path) == before


def test_a_failure_changes_nothing(tmp_path, monkeypatch):
    def fill_disk(*_):
        raise OSError(28, "No space left on device")

    write_sample(tmp_path / "old", SMALL)
    before = contents(tmp_path)
    monkeypatch.setattr(sample, "write_truth", fill_disk)

    for folder in "old", "new/deeper":
        with pytest.raises(UserError, match="No space left"):
            write_sample(tmp_path / folder, SimulationOptions(events=3))

    assert contents(tmp_path) == before


def test_a_terminated_run_leaves_nothing(tmp_path):
    with subprocess.Popen([*COMMAND, "--output-dir", tmp_path, "--timeframes", "5000"]) as process:
        while process.poll() is None and not any(tmp_path.glob("*/o2clus_its.root")):
            time.sleep(0.01)
        process.terminate()

    assert process.returncode == 143
    assert contents(tmp_path) == {}
