"""Which device the summary names, and how much shared memory a producer takes."""

import re
from types import SimpleNamespace

import pytest

from o2flow.framework.driver.pace import pace_of
from o2flow.framework.processes.board import Row


@pytest.mark.parametrize(
    ("reader_ms", "starved_ms", "slowest"), [(20, 15, "reader"), (15, 15, "gpu"), (19, 0, "gpu"), (21, 0, "reader")]
)
def test_a_gpu_that_is_short_of_input_is_named_only_if_its_source_has_time_to_spare(reader_ms, starved_ms, slowest):
    board = {"reader": Row(busy_seconds=reader_ms), "gpu": Row(busy_seconds=20, starved_seconds=starved_ms)}
    for row in board.values():
        row.ends = 1001
    devices = [SimpleNamespace(name=name) for name in board]

    pace = pace_of(SimpleNamespace(topology=SimpleNamespace(devices=devices), ids=lambda name: [name]), board)

    assert (pace.device, pace.ms_per_timeframe) == (slowest, pytest.approx(max(reader_ms, 20)))


@pytest.mark.parametrize(
    ("source", "device", "slowest", "least_ms"),
    [
        ("", "overlapper --pause 0.15 --timeframes-rate-limit 1", "doubler", 150),
        ("--delay 0.2", "overlapper --pause 0.15", "counter", 200),
        ("--delay 0.15", "doubler --pause 0.2 --pipeline doubler:2", "counter", 150),
    ],
)
def test_the_summary_names_the_device_that_set_the_pace(bench, source, device, slowest, least_ms):
    run = bench.run(f"toy counter --count 4 {source} | toy {device} | toy summer")

    found = re.search(r"\[INFO\] (\S+) set the pace, at ([\d.]+) ms per timeframe. The others took: .*summer", run.log)
    assert found[1] == slowest and float(found[2]) >= 0.9 * least_ms, run.log
    assert ("doubler at most" in run.log) == (slowest == "counter" and "overlapper" in device)


def test_a_producer_of_large_messages_fills_no_more_memory_than_its_consumers_can_use(bench):
    size = 8_000_000  # of 6 bytes
    run = bench.run(f"toy counter --count 6 --size {size} --in-place | toy doubler --pause 0.1 | toy summer")

    assert run.code == 0, run.log
    assert bench.sums() == [[n * size, 2 * n * size] for n in range(1, 7)]
    assert len({row["address"] for row in bench.rows()}) <= 3  # in the making, waiting, and in hand
