"""`o2flow-benchmark reco`, and the method by which it times a whole command."""

import json
import random
import sys
from pipes import shell, wait_for
from subprocess import PIPE, Popen
from types import SimpleNamespace

import pytest

from o2flow.ops.benchmarks.memory import sampling_memory
from o2flow.ops.benchmarks.reco import long_enough
from o2flow.ops.benchmarks.whole_command import Progress
from o2flow.simulation.sample import SimulationOptions, write_sample

SHARING = """
import mmap, os, sys
shared = mmap.mmap(-1, 60_000_000)
is_child = not os.fork()
shared[::4096] = bytes(len(shared[::4096]))
own = b"x" * 20_000_000
os.write(1, b"\\n")
sys.stdin.read()
"""


def test_a_slow_start_does_not_count_but_work_put_off_to_the_closing_does():
    ends = [(5 + 0.1 * min(count, 20) + 0.01 * max(count - 20, 0), count) for count in range(1, 101)]

    assert Progress(ends, ends[-1][0]).steady_ms(100) == pytest.approx(10)
    assert Progress(ends, ends[-1][0] + 1).steady_ms(100) == pytest.approx(30)
    assert Progress(ends, ends[-1][0] + 1).steady_ms(100, fixed_closing_seconds=0.5) == pytest.approx(20)
    assert Progress(ends, ends[-1][0] + 1).steady_ms(100, fixed_closing_seconds=2) == pytest.approx(10)


def test_timeframes_that_end_in_bunches_give_no_time_below_the_true_one():
    choose = random.Random(1).randint
    for _ in range(200):
        bunch = choose(1, 16)
        timeframes = choose(6 * bunch, 40 * bunch)
        ends = [(0.025 * bunch * -(-count // bunch), count) for count in range(1, timeframes + 1)]

        assert 25 - 1e-9 <= Progress(ends, ends[-1][0]).steady_ms(timeframes) <= 25 * (1 + 2 * bunch / timeframes)


@pytest.mark.parametrize(
    ("ms", "lanes", "bytes_each", "runs"),
    [
        (1000, 1, 1, [18]),
        (1000, 16, 1, [96]),
        (20, 1, 0, [18, 260]),
        (1, 1, 1, [18, 360, 5200]),
        (20, 1, 1e7, [18, 100]),
        (20, 1, 1e8, [10]),
    ],
)
def test_runs_grow_until_they_last_long_enough_or_fill_their_room(ms, lanes, bytes_each, runs):
    def run(count):
        made.append(count)
        return SimpleNamespace(timeframes=count, ms_per_timeframe=ms, bytes_out=count * bytes_each, most_lanes=lanes)

    made = []
    assert long_enough(run, run(1), seconds=2, room=1e9).timeframes == runs[-1]
    assert made[1:] == runs


def test_the_memory_of_all_processes_counts_and_what_they_share_counts_once():
    with Popen([sys.executable, "-S", "-c", SHARING], stdin=PIPE, stdout=PIPE) as parent:
        assert parent.stdout.read(2) == b"\n\n"
        with sampling_memory(parent.pid, lambda: 7e6) as samples:
            wait_for(lambda: samples)

    assert 100 < samples[0].host_mb < 130
    assert samples[0].gpu_mb == 7


def test_one_timeframe_is_repeated_and_counted_and_no_file_is_left(tmp_path):
    truth = write_sample(tmp_path / "sample", SimulationOptions(events=5, tpc_clusters=1000))
    files = set(tmp_path.rglob("*"))

    options = "--write its-tracks,tpc-clusters --gpu-device cpu --tracking-mode sync"  # each detector has a reader
    result = shell(tmp_path, f"o2flow-benchmark reco sample {options} --seconds 0 --json")
    assert result.returncode == 0, result.stdout
    figures = json.loads(result.stdout)

    assert set(tmp_path.rglob("*")) == files
    assert figures["timeframes"] >= 18
    assert figures["its_clusters"] == len(truth["cluster_tf"]) > figures["its_tracks"] > 0
    assert figures["tpc_clusters"] == 1000
    assert figures["bytes_in"] > 6 * figures["its_clusters"] + 10 * figures["tpc_clusters"]
    assert figures["bytes_out"] > figures["its_tracks"]
    assert 0 < figures["ms_per_timeframe"] * figures["timeframes"] / 2000 < figures["command_seconds"]
    assert min(figures[name] for name in ("start_up_seconds", "plain_write_ms", "peak_memory_mb")) > 0
    assert {"its-cluster-reader", "its-tracker: cells", "its-track-writer", figures["pace"]} <= figures[
        "stage_ms"
    ].keys()
    assert figures["hardware"]["backend"].startswith("CPU (")


@pytest.mark.parametrize(("words", "message"), [("nowhere", "nowhere"), (". --loop=3", "--loop=3 does not go with")])
def test_a_refusal_names_its_cause_and_leaves_nothing(tmp_path, words, message):
    result = shell(tmp_path, f"o2flow-benchmark reco {words} --json")

    assert (result.returncode, list(tmp_path.iterdir())) == (1, [])
    assert message in result.stdout
    assert result.stdout.count("\n") == 1
