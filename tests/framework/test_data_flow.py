import re
import stat
from pathlib import Path

import pytest

from o2flow.framework.segments import CREDITS

LARGE = 100_000


@pytest.mark.parametrize("size", [0, 10, LARGE])
def test_inputs_of_two_producers_are_matched_and_written_in_order(bench, size):
    run = bench.run(f"toy counter --count 20 --size {size} | toy doubler | toy summer")

    assert run.code == 0, run.log
    rows = bench.rows()
    assert [row["sums"] for row in rows] == [[n * size, 2 * n * size] for n in range(1, 21)]
    assert [row["odd"] for row in rows[:4]] == [None, 1, None, 3]
    assert not any(row["writeable"] for row in rows)
    assert bench.files() == ["sums.json"]


def test_a_healthy_log_has_o2s_form(bench):
    run = bench.run("toy counter | toy doubler | DPL_REPORT_PROCESSING=1 toy summer")

    for line in run.log.splitlines():
        assert re.match(r"(\[\d+:[a-z]+\]: \[\d\d:\d\d:\d\d\])?\[(INFO|WARN)\] ", line)
    assert "Sending end-of-stream message to channel from_counter_to_summer" in run.log
    assert "Done processing timeslice:2, tfCounter:2, firstTForbit:256, runNumber:0, creation:0" in run.log
    assert "[INFO] ### Devices started: 3" in run.log
    assert re.findall(r" - Device (\w+): pid \d+ \(exit 0\)", run.log) == ["counter", "doubler", "summer"]


def test_a_slow_consumer_holds_the_source_back(bench):
    run = bench.start("toy counter --count 100 | toy doubler --fault block@0 | toy summer")

    run.wait_for_log("Downstream backpressure detected on from_counter_to_doubler.")

    assert len(re.findall(r"made \d+", run.log)) == CREDITS + 1
    run.device("doubler").kill()
    run.finish()


def test_segments_are_reused_but_not_before_the_slowest_consumer_is_done(bench):
    bench.run(f"toy counter --count 30 --size {LARGE} | toy doubler --pause 0.01 | toy summer")

    rows = bench.rows()
    assert [row["sums"][1] for row in rows] == [2 * n * LARGE for n in range(1, 31)]
    assert len({row["address"] for row in rows}) <= CREDITS


def test_shared_memory_for_one_timeframe_is_enough(bench):
    run = bench.run(f"toy counter --count 9 --size {LARGE} | toy doubler | toy summer --shm-segment-size {6 * LARGE}")

    assert run.code == 0, run.log
    assert len({row["address"] for row in bench.rows()}) == 1


def test_a_timeframe_larger_than_the_shared_memory_is_an_error(bench):
    run = bench.run(f"toy counter --size {LARGE} | toy doubler | toy summer --shm-segment-size 1000")

    assert run.code == 1
    assert "Timeslice 0 needs 600000 bytes of shared memory, but --shm-segment-size is 1000" in run.log


def test_sockets_are_private_and_shared_memory_has_no_name(bench):
    run = bench.start(f"toy counter --size {LARGE} --session mine | toy doubler | toy summer --fault block@1")
    run.wait_for_log("blocked")

    (directory,) = bench.temporary.iterdir()
    assert stat.S_IMODE(directory.stat().st_mode) == 0o700
    maps = Path(f"/proc/{run.device('summer').pid}/maps").read_text()
    assert "/memfd:o2flow:mine:counter" in maps
    assert "/dev/shm" not in maps
    run.device("summer").kill()
    run.finish()


def test_a_long_tmpdir_and_modules_in_the_working_directory_do_no_harm(bench):
    long_directory = bench.root / ("long" * 30)
    long_directory.mkdir()
    (bench.work / "numpy.py").write_text("raise SystemExit(3)")

    run = bench.run(f"toy counter | toy doubler | TMPDIR={long_directory} toy summer")

    assert run.code == 0, run.log
    assert not list(long_directory.iterdir())


def test_a_stream_without_timeframes_ends_well(bench):
    run = bench.run("toy counter --count 0 --loop -1 | toy doubler | toy summer")

    assert run.code == 0, run.log
    assert bench.rows() == []


def test_streams_of_different_length_fail_the_run(bench):
    run = bench.run("toy counter --count 2 | toy second-counter --count 3 | toy joiner")

    assert run.code == 1
    assert "Timeslice 2 can never be completed" in run.log
    assert bench.files() == []


def test_timing_follows_the_hbfutils_keys_of_any_stage(bench):
    keys = "HBFUtils.startTime=1000;HBFUtils.nHBFPerTF=32;HBFUtils.runNumber=7;keyval.output_dir=/dev/null"

    run = bench.run(f"toy counter --count 2 --loop 5 --max-tf 3 | toy doubler --configKeyValues '{keys}' | toy summer")

    assert [row["timing"] for row in bench.rows()] == [[0, 0, 7, 1000], [1, 32, 7, 1003], [2, 64, 7, 1006]]
    assert run.log.count("keyval.output_dir") == 1
