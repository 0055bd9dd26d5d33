"""A device that starts further timeframes before it finishes the first."""

import re

import pytest

LARGE = 20_000


def pipe(source="", device="", name="overlapper"):
    return f"toy counter --count 12 --size {LARGE} {source} | toy {name} {device} | toy summer"


def sums(count):
    return [[n * LARGE, 2 * n * LARGE] for n in range(1, count + 1)]


def most_in_hand(run):
    return max(run.numbers(r"(\d+) in hand now"))


def test_three_are_in_hand_and_leave_in_order_with_their_own_inputs(bench):
    run = bench.run(pipe("--in-place", "--pause 0.1"))

    assert run.code == 0, run.log
    assert most_in_hand(run) == 3
    assert bench.sums() == sums(12)


def test_every_lane_gets_enough_to_overlap(bench):
    run = bench.run(pipe("--loop 1", "--pause 0.1 --pipeline doubler:2"))

    assert max(run.numbers(r"doubler_t0\]: .*(\d+) in hand now")) == 3
    assert bench.sums() == sums(24)


@pytest.mark.parametrize(
    ("option", "most"),
    [
        ("--timeframes-rate-limit 1", 1),
        ("--timeframes-rate-limit 2", 2),
        (f"--shm-segment-size {7 * LARGE}", 1),
        ("--max-restarts 1", 1),
    ],
)
def test_whatever_holds_timeframes_back_only_lessens_the_overlap(bench, option, most):
    run = bench.run(pipe(option, "--pause 0.05"))

    assert run.code == 0, run.log
    assert most_in_hand(run) <= most
    assert bench.sums() == sums(12)


def test_a_lone_timeframe_does_not_wait_for_the_next(bench):
    run = bench.start(pipe("--fault block@1"))

    run.wait_for_log("wrote 0")

    run.device("counter").kill()
    assert run.finish().numbers(r"wrote (\d+)") == [0]


def test_a_drain_finishes_all_that_was_read(bench):
    run = bench.start(pipe("--loop 999", "--pause 0.1"))
    run.wait_for_log("3 in hand now")

    run.device("counter").parent().terminate()

    run.finish()
    assert bench.sums() == sums(len(run.numbers(r"made (\d+)")))


@pytest.mark.parametrize("fault", ["bad-input@start5", "bad-input@5", "bad-input@5 bad-input@start6", "segfault@5"])
def test_a_failure_is_blamed_on_its_own_timeframe_after_the_earlier_ones(bench, fault):
    run = bench.run(f"{pipe(device=f'--pause 0.1 --fault {fault!r}')} --report ../report.json")

    failure = bench.report()["first_failure"]
    assert (failure["timeslice"], failure["tf_counter"]) == (5, 5)
    assert run.numbers(r"doubling (\d+)") == list(range(5))


def test_a_dropped_timeframe_keeps_its_place(bench):
    stages = "toy doubler --fault bad-input@5 --max-restarts 2 | toy overlapping-summer"
    run = bench.run(f"toy counter --count 12 --size {LARGE} | {stages} --report ../report.json")

    assert bench.sums() == sums(5) + sums(12)[6:]
    assert re.findall(r"summer\]: .*(?:wrote|dropped starting at) (\d+)", run.log) == list(map(str, range(12)))
