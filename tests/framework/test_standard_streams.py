"""The same run, whatever stdin and stdout are."""

import json
import os
import pty
import re
import subprocess
from contextlib import suppress

import pytest

PIPE = "toy counter | toy doubler | toy summer"


def start(bench, pipe, **streams):
    return subprocess.Popen(bench.command(pipe), cwd=bench.work, env=bench.environment, **streams)


@pytest.mark.parametrize(
    "pipe",
    [
        "toy counter <&- | toy doubler | toy summer >&- 2>&-",
        f"export -f toy; printf '{PIPE}\\nexit 7' | bash; test $? = 7",
        f"export -f toy; printf '{PIPE}\\nexit 7' > ../job; bash < ../job; test $? = 7",
    ],
    ids=["closed", "a script through a pipe", "a script in a file"],
)
def test_odd_streams_do_no_harm(bench, pipe):
    run = bench.run(pipe)

    assert run.code == 0, run.log
    assert len(bench.rows()) == 3


def test_a_loop_keeps_the_list_on_its_stdin(bench):
    run = bench.run(f"printf 'a\\nb\\n' | while read name; do {PIPE} --outfile $name; done")

    assert bench.files() == ["a", "b"], run.log


def test_crons_empty_pipe_is_no_failed_command(bench):
    process = start(bench, f"{PIPE} --run", stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    log, _ = process.communicate(b"")

    assert process.returncode == 0, log
    assert len(bench.rows()) == 3


def test_an_open_and_silent_stdin_is_named_once_and_then_left(bench):
    with start(bench, f"{PIPE} > ../log", stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        warnings = process.stderr.read()

    assert process.returncode == 0
    assert "toy-counter is waiting for a workflow on stdin, a pipe that is open and silent" in warnings
    assert "toy-counter goes on as the first" in warnings
    assert len(bench.rows()) == 3


def test_a_slow_command_in_the_pipe_is_waited_for(bench):
    run = bench.run("(sleep 7; toy counter) | toy second-counter")

    assert "toy-second-counter is waiting for a workflow on stdin" in run.log
    assert "### Devices started: 2" in run.log


def test_a_workflow_that_is_printed_says_that_nothing_has_run(bench):
    assert "--run" in json.loads(bench.run(f"{PIPE} | cat").log)["note"]
    assert bench.files() == []


def test_a_log_on_a_full_disk_is_named(bench):
    run = bench.run(f"{PIPE} > /dev/full")

    assert run.code == 1
    assert "Cannot write the log to stdout: No space left on device" in run.log


def test_a_terminal_shows_live_progress_below_the_whole_log(bench):
    screen, terminal = pty.openpty()
    pipe = "toy counter --count 30 | toy doubler --pause 0.05 | TERM=xterm COLUMNS=120 toy summer"
    process = start(bench, pipe, stdin=terminal, stdout=terminal, stderr=terminal)
    os.close(terminal)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(screen, 1 << 16):
            shown += chunk
    os.close(screen)

    text = re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", shown.decode())
    assert process.wait() == 0
    assert re.search(r"device +timeframes +per second +queue +memory +doing", text)
    assert re.search(r"doubler +[1-9]\d* +\d+\.\d +[1-9]\d* +\d+ MB +processing", text)
    assert re.findall(r"wrote (\d+)", text) == [str(n) for n in range(30)]
    assert text.endswith("Timeframes: 30 read, 30 written, 0 dropped\r\n")


def test_a_log_has_no_escape_codes_and_monitoring_writes_metrics(bench):
    run = bench.run("toy counter --count 20 | toy doubler --pause 0.05 | toy summer --resources-monitoring 0.1")

    assert "\x1b" not in run.log
    metrics = json.loads((bench.work / "performanceMetrics.json").read_text())
    doubler = metrics["devices"]["doubler"]
    assert (metrics["version"], list(metrics["devices"])) == (1, ["counter", "doubler", "summer"])
    assert doubler["timeframes"] == sorted(doubler["timeframes"]) and doubler["timeframes"][-1] > 0
    assert min(max(doubler[name]) for name in ("queue", "memory_mb", "cpu_seconds", "timestamp")) > 0
