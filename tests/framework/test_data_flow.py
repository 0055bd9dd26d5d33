import re
import stat
from pathlib import Path

import pytest

from o2flow.framework.runtime.sender import LEAST_WINDOW

CREDITS = 4
LARGE = 100_000


@pytest.mark.parametrize(("size", "where"), [(0, ""), (10, "--in-place"), (LARGE, ""), (LARGE, "--in-place")])
def test_inputs_of_two_producers_are_matched_and_written_in_order(bench, size, where):
    run = bench.run(f"toy counter --count 20 --size {size} {where} | toy doubler | toy summer")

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
    assert run.log.endswith("[INFO] Timeframes: 3 read, 3 written, 0 dropped\n")


@pytest.mark.parametrize(("size", "in_flight"), [(10, LEAST_WINDOW), (LARGE, CREDITS)])
def test_a_slow_consumer_holds_the_source_back(bench, size, in_flight):
    run = bench.start(f"toy counter --count 100 --size {size} | toy doubler --fault block@0 | toy summer")

    run.wait_for_log("Downstream backpressure detected on from_counter_to_doubler.")

    assert len(re.findall(r"made \d+", run.log)) == in_flight + 1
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


@pytest.mark.parametrize("where", ["", "--in-place"])
def test_a_timeframe_larger_than_the_shared_memory_is_an_error(bench, where):
    run = bench.run(f"toy counter --size {LARGE} {where} | toy doubler | toy summer --shm-segment-size 1000")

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


@pytest.mark.parametrize("size", [10, LARGE])
def test_lanes_take_turns_and_the_output_keeps_its_order(bench, size):
    run = bench.run(
        f"toy counter --count 25 --size {size} --pipeline quadrupler:2 |"
        "toy doubler --pause 0.02 --pipeline doubler:3 | toy quadrupler | toy late-summer"
    )

    assert run.code == 0, run.log
    assert bench.sums() == [[n * size, 4 * n * size] for n in range(1, 26)]
    assert run.numbers(r":doubler_t1\]: .*doubling (\d+) in lane 1") == list(range(1, 25, 3))
    assert "Sending end-of-stream message to channel from_doubler_t2_to_quadrupler_t1" in run.log
    assert re.findall(r" - Device (\w+): pid", run.log).count("doubler") == 3


def test_there_are_credits_to_keep_every_lane_busy(bench):
    run = bench.start(
        f"toy counter --count 99 --size {LARGE} | toy doubler --pause 99 --pipeline doubler:6 | toy summer"
    )

    run.wait_for_log("doubling 11 in lane 5")

    run.device("summer").kill()
    run.finish()


@pytest.mark.parametrize("limit", [1, 3])
def test_the_rate_limit_counts_timeframes_up_to_the_last_device(bench, limit):
    pipe = f"toy counter --count 20 --timeframes-rate-limit {limit} --timeframes-rate-limit-ipcid 7 | toy doubler"
    run = bench.run(f"{pipe} | toy quadrupler --fault block@5 --stall-timeout 4")

    assert max(run.numbers(r"made (\d+)")) == 5 + limit - 1
    assert "counter is waiting for quadrupler, at the rate limit" in run.log


def test_two_chains_are_counted_apart_and_together(bench):
    run = bench.run("toy counter --count 2 | toy second-counter --count 5")

    assert run.log.endswith(
        "[INFO] At counter: 2 read, 2 written, 0 dropped\n"
        "[INFO] At second: 5 read, 5 written, 0 dropped\n"
        "[INFO] Timeframes: 7 read, 7 written, 0 dropped\n"
    )
