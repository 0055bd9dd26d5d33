"""o2flow-track-points, and the examples of docs/how-to/other-detectors.md."""

import gzip
import re
from pathlib import Path
from pipes import shell

import numpy as np
import pytest
from click.testing import CliRunner

from o2flow.io.tables import table_file
from o2flow.its.files.point_table import read_points
from o2flow.its.files.result_tables import read_track_table, read_vertex_table
from o2flow.tracking import track_points
from o2flow.workflows import its_score, sim
from o2flow.workflows.track_points import main

PAGE = (Path(__file__).parents[2] / "docs/how-to/other-detectors.md").read_text(encoding="utf-8")
EXAMPLES = dict(re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL))
TWO_POINTS = "x,y,z\n0.5,0,0\n0,1.2,0\n"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(command, arguments):
    result = CliRunner().invoke(command, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def percentage(output, name):
    return float(re.search(rf"^{name} +([\d.]+)%", output, re.MULTILINE)[1])


def test_the_examples_of_the_commands_and_the_call_agree(tmp_path, capsys):
    commands = shell(tmp_path, "set -e\n" + EXAMPLES["sh"])
    exec(EXAMPLES["python"], {})

    assert commands.returncode == 0, commands.stdout
    assert percentage(commands.stdout, "efficiency") > 95
    assert percentage(commands.stdout, "vertex efficiency") > 90
    assert f"Found {capsys.readouterr().out.splitlines()[0]}" in commands.stdout


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_the_example_detector_is_simulated_tracked_and_scored(suffix):
    Path("toy.toml").write_text(EXAMPLES["toml"])
    run(sim.main, "--detector toy.toml --events 15 --timeframes 2")
    points = read_points(Path("points.csv")).columns
    table_file.table_writer(Path(f"in.{suffix}"))(Path(f"in.{suffix}"), {**points, "note": points["x"]})

    log = run(main, f"in.{suffix} --detector toy.toml -o t.{suffix} --vertices v.{suffix} --tracking-mode sync")

    expected = track_points(**points, detector="toy.toml", mode="sync")
    tracks, rows = read_track_table(Path(f"t.{suffix}"))
    assert "not used: note" in log
    assert tracks.tobytes() == expected.tracks.tobytes()
    assert read_vertex_table(Path(f"v.{suffix}")).tobytes() == expected.vertices.tobytes()
    np.testing.assert_equal(rows, expected.point_indices)
    figures = run(its_score.main, f". t.{suffix} --min-pt 0.5")
    assert percentage(figures, "efficiency") > 95
    assert re.search("vertex efficiency +n/a", figures)
    if suffix == "csv":
        Path("t.csv.gz").write_bytes(gzip.compress(Path("t.csv").read_bytes()))
        assert run(its_score.main, ". t.csv.gz --min-pt 0.5") == figures

    run(sim.main, "--detector toy.toml --events 1")
    assert "sample does not have" in CliRunner().invoke(its_score.main, f". t.{suffix}").output


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [
        ("x,y\n", "", "lacks the column z"),
        (TWO_POINTS + "\n0,nan,0\n", "", "in.csv, line 5: y is NaN"),
        (TWO_POINTS + "3,4,0\n", "", "in.csv, line 4: its radius of 5 cm fits no layer"),
        (TWO_POINTS, "-o ./in.csv", "it is an input of this run"),
        (TWO_POINTS, "--vertices tracks.csv", "two outputs have this name"),
        (TWO_POINTS, "--vertices none/v.csv", "there is no folder"),
        (TWO_POINTS, "-o tracks.root", "ends in .csv or .parquet"),
        (TWO_POINTS, "--detector toy.toml", "Toy has no nominal field"),
        (TWO_POINTS, "--bz 200", "bz must be a number from -50 to 50 kG"),
        (TWO_POINTS, "--beam-type pPb", "unknown beam type"),
        (TWO_POINTS, "--configKeyValues A.b=1", "A.b"),
    ],
)
def test_a_refusal_is_one_line_and_writes_nothing(tmp_path, table, options, cause):
    Path("in.csv").write_text(table)
    Path("toy.toml").write_text(EXAMPLES["toml"].replace("bz =", "# bz ="))

    result = CliRunner().invoke(main, f"in.csv --detector alice3 {options}")

    assert (result.exit_code, result.output.count("\n")) == (1, 1)
    assert cause in result.output
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.csv", "toy.toml"]


def test_a_full_disk_leaves_the_earlier_tracks(tmp_path, monkeypatch):
    def fill_disk(path, _):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    Path("in.csv").write_text(TWO_POINTS)
    assert CliRunner().invoke(main, "in.csv --detector alice3 --bz 1").exit_code == 0
    earlier = {path.name: path.read_text() for path in tmp_path.iterdir()}
    monkeypatch.setattr(table_file, "write_parquet", fill_disk)

    result = CliRunner().invoke(main, "in.csv --detector alice3 --vertices v.parquet")

    assert "v.parquet: No space left" in result.output
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == earlier
