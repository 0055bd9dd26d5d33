"""Signals, time-outs and stalls."""

import re
import signal
import time
from pipes import kill_if_left

import psutil
import pytest

ENDLESS = "toy counter --loop -1 --size 100000 --report ../report.json"


def assert_drained(bench, run, size=100_000):
    counts = bench.report()["timeframes"]
    assert counts["read"] == counts["written"] > 0
    assert bench.sums() == [[n * size, 2 * n * size] for n in range(1, counts["read"] + 1)]
    assert "Workflow crashed" not in run.log


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_drains_and_closes_the_outputs(bench, number):
    run = bench.start(f"{ENDLESS} | toy doubler --pause 0.05 --pipeline doubler:2 | toy summer")
    run.wait_for_log("wrote 2")

    run.device("summer").parent().send_signal(number)

    assert run.finish().code == 128 + number
    assert (bench.report()["ending"], bench.report()["interrupted_by"]) == ("interrupted", number.name)
    assert_drained(bench, run)


def test_a_batch_system_may_signal_every_process(bench):
    run = bench.start(f"{ENDLESS} --delay 600 | toy doubler | toy summer")
    run.wait_for_log("wrote 0")
    driver = run.device("summer").parent()

    for process in (*driver.children(), driver):
        process.terminate()

    assert run.finish().code == 143
    assert_drained(bench, run)


def test_ctrl_c_drains_although_it_has_ended_the_tee(bench):
    run = bench.start(f"set -o pipefail; {ENDLESS} | toy doubler --pause 0.1 | toy summer --run | (cat; true)")
    run.wait_for_log("wrote 2")
    driver = run.device("summer").parent()
    (cat,) = [process for process in driver.parent().children(recursive=True) if process.name() == "cat"]

    driver.send_signal(signal.SIGINT)
    kill_if_left(cat)

    assert run.finish().code == 130
    assert_drained(bench, run)


def test_joined_sources_stop_at_the_same_timeframe(bench):
    run = bench.start(
        "toy counter --loop -1 --report ../report.json | toy second-counter --loop -1 --delay 0.2 | toy joiner"
    )
    run.wait_for_log("doubling 1")

    run.device("doubler").parent().terminate()

    assert run.finish().code == 143
    counts = bench.report()["timeframes"]
    assert counts["read"] == counts["written"] == max(run.numbers(r"made (\d+)")) + 1


def test_a_second_signal_stops_at_once(bench):
    run = bench.start(f"{ENDLESS} | toy doubler | toy summer --fault block@2")
    run.wait_for_log("blocked")
    driver = run.device("summer").parent()
    driver.send_signal(signal.SIGINT)
    run.wait_for_log("A second signal stops at once")
    time.sleep(0.1)

    driver.send_signal(signal.SIGINT)

    assert run.finish().code == 130
    assert "Forceful exit requested." in run.log
    assert "Workflow crashed" not in run.log
    assert bench.report()["ending"] == "forced"
    assert bench.files() == []


def test_an_interruption_before_any_timeframe_keeps_an_older_output(bench):
    bench.run("toy counter | toy doubler | toy summer")
    run = bench.start(f'{ENDLESS} --child-driver "sh -c \'sleep 1; exec \\"\\$@\\"\' -" | toy doubler | toy summer')
    run.wait_for_log("Starting summer")

    run.device("summer").parent().terminate()

    assert run.finish().code == 143
    assert (bench.files(), len(bench.rows())) == (["sums.json"], 3)


def test_a_timeout_drains_and_is_no_success(bench):
    run = bench.run(f"{ENDLESS} --delay 0.1 | toy doubler | toy summer --timeout 4")

    assert run.code == 124
    assert "Timout ellapsed. Requesting to quit." in run.log
    if bench.report()["timeframes"]["read"]:
        assert_drained(bench, run)


def test_the_completion_policy_wait_publishes_and_stays(bench):
    run = bench.start("toy counter | toy doubler | toy summer -c wait & echo driver $!; wait $!")
    run.wait_for_log("the driver stays until")
    assert len(bench.rows()) == 3

    psutil.Process(run.numbers(r"driver (\d+)")[0]).terminate()

    assert run.finish().code == 0


def test_a_hung_device_is_named_with_its_stack_and_with_who_waits_for_it(bench):
    run = bench.run(f"{ENDLESS} | toy doubler --fault block@5 | toy summer --stall-timeout 4")

    assert run.code == 137
    assert re.search(r"\[WARN\] doubler has made no progress for \d s", run.log)
    assert bench.report()["stalled"] == {
        "counter": "waiting for doubler to take its output, with timeslice 9 (tfCounter 9) in hand",
        "doubler": "processing, with timeslice 5 (tfCounter 5) in hand",
        "summer": "waiting for input from doubler",
    }
    failure = bench.report()["first_failure"]
    assert (failure["kind"], failure["device"]) == ("stall", "doubler")
    assert failure["python_stack"][0].endswith("in block_in_native_code")
    assert bench.files() == []


def test_a_stopped_device_is_blamed_although_it_was_only_waiting(bench):
    run = bench.start(f"{ENDLESS} --delay 600 | toy doubler | toy summer --stall-timeout 4")
    run.wait_for_log("wrote 0")

    run.device("summer").suspend()

    assert run.finish().code == 137
    assert re.search(r"First failure: summer .* because a signal such as SIGSTOP has stopped it", run.log)


def test_neither_a_delay_nor_a_suspended_job_is_a_stall(bench):
    run = bench.start("toy counter --count 2 --delay 10 | toy doubler | toy summer --stall-timeout 4")
    run.wait_for_log("wrote 0")
    driver = run.device("summer").parent()
    job = [driver, *driver.children()]

    for process in job:
        process.suspend()
    time.sleep(4.5)
    for process in job:
        process.resume()

    assert run.finish().code == 0, run.log
    assert re.search(r"\[INFO\] Progress: \d timeframes read, .* summer [\d.]+/s, queue 0, \d+ MB", run.log)
