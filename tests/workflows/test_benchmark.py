import json
import subprocess
import sys
from pathlib import Path

import pytest

from o2flow.simulation.sample import SimulationOptions, write_sample


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sample")
    return directory, write_sample(directory, SimulationOptions(timeframes=2, events=20))


def benchmark(directory, *options):
    command = [Path(sys.executable).with_name("o2flow-benchmark"), "its", "--seconds", "0", *options]
    return subprocess.run(
        [*command, "--condition-backend", "file://ccdb"], cwd=directory, capture_output=True, text=True
    )


def test_the_figures_are_one_json_object(sample):
    directory, truth = sample
    first = json.loads(benchmark(directory, "--json", "--max-tf", "1").stdout)
    joined = json.loads(benchmark(directory, "--json", "--repeat-frames", "3", "--threads", "2").stdout)

    assert first["clusters"] == (truth["cluster_tf"] == 0).sum()
    assert (joined["timeframes"], joined["clusters"]) == (1, 3 * len(truth["cluster_tf"]))
    assert joined["tracks"] > 3 * first["tracks"] > 0
    assert "2 thread(s)" in joined["hardware"]["backend"]
    assert {"ms_per_timeframe", "latency_ms", "peak_memory_mb"} <= joined.keys()
    assert {"decoding", "cells", "roads", "fit"} <= joined["stage_ms"].keys()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--input-dir", "nowhere"], "nowhere/o2clus_its.root"),
        (["--repeat-frames", "100000000000"], "the limits are"),
        (["--tracking-mode", "cosmics"], "not supported"),
    ],
)
def test_bad_input_is_one_line(sample, options, message):
    result = benchmark(sample[0], "--json", *options)
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (1, "", 1)
    assert message in result.stderr
