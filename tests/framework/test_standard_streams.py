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


@pytest.mark.parametrize(
    ("pipe", "speakers"),
    [
        (f"{PIPE} | tee ../out | cat", ["toy-summer"]),
        (f"kept=$({PIPE})", ["toy-summer"]),
        (f"{PIPE} --dump-workflow | cat", []),
        ("toy counter | (sleep 3; toy doubler) | toy summer -g | cat", []),
    ],
)
def test_only_the_end_of_a_pipe_says_on_stderr_that_nothing_has_run(bench, pipe, speakers):
    run = bench.run(f"{{ {pipe}; }} > /dev/null")

    assert re.findall(r"\[WARN\] (\S+) has run nothing: .* --run", run.log) == speakers
    assert (run.code, bench.files()) == (0, [])


@pytest.mark.parametrize(
    "pipe",
    [
        "toy counter --cuont 1 | toy doubler | toy summer --run | cat",
        "toy counter --cuont 1 | (toy second-counter --run; exit $?) | cat",
        "toy counter | toy doubler --cuont 1 --run | cat",
        "toy counter --cuont 1 |& toy second-counter --run | cat",
    ],
    ids=["first", "ahead of a script that could run alone", "last", "with its stderr in the pipe"],
)
def test_an_option_error_is_one_line_on_stderr_and_fails_the_last_command(bench, pipe):
    run = bench.run(f"{{ {pipe}; echo ${{PIPESTATUS[-2]}}; }} > ../out")

    assert re.fullmatch(r"\[ERROR\] error parsing options of toy-\w+: unrecognised option '--cuont'.*\n", run.log)
    assert (bench.root / "out").read_text() == "1\n"


def test_the_task_wrappers_log_and_its_summary_have_an_option_error(bench):
    pipe = "o2flow-its-cluster-reader-workflow --cuont 1 | o2flow-dpl-run"
    run = bench.run(f"o2flow-taskwrapper ../task.log '{pipe}' || o2flow-log-summary ../task.log")

    assert re.search("first failure: error parsing options of .* '--cuont'", run.log)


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
