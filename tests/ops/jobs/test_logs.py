"""The scan and the summary, on logs in O2's form."""

import gzip
import io
from pipes import shell

import pytest
from hypothesis import given
from hypothesis import strategies as st

from o2flow.ops.jobs.log_lines import parse_line
from o2flow.ops.jobs.log_scan import LogScan
from o2flow.ops.jobs.log_summary import summarise

START = """[INFO] Starting its-tracker_t1 on pid 12
[ERROR] Found duplicate input binding with different spec.:x {ITS/TRACKS/0}
[11:reader]: [10:00:00][ERROR] a complaint without consequences
"""
CHATTER = "".join(
    f"[12:its-tracker_t1]: [10:00:01][INFO] pulled {n} clusters\n"
    f"[11:reader]: [10:00:01][WARN] Timed out sending after {n}s. Downstream backpressure detected on a.\n"
    f"[12:its-tracker_t1]: [10:00:01][INFO] pushed {n} tracks\n"
    for n in range(500)
)
UNCLEAR = "did not exit correctly however it's not clear why. Exit code forced to 128."
KILLED = "was killed abnormally with Killed and exited code was set to 137."
THROWN = f"""{START}{CHATTER}[12:its-tracker_t1]: [10:00:02][ERROR] Exception while running: bad chip 7. Rethrowing.
[12:its-tracker_t1]: [10:00:02][FATAL] Unhandled o2::framework::runtime_error reached the top. Reason: bad chip 7
[ERROR] Workflow crashed - PID 12 (its-tracker_t1) {UNCLEAR}
[ERROR] Workflow crashed - PID 11 (reader) {KILLED}
[INFO] ## Processes completed. Run summary:
[ERROR]  - Device reader: pid 11 (exit 137)
[ERROR] SEVERE: Device reader (11) returned with 137
"""


def summary_of(text):
    return summarise(io.BytesIO(text if isinstance(text, bytes) else text.encode()))


@pytest.mark.parametrize(
    "line",
    [
        "Exception: boom",
        "some exception happened",
        "  what():  std::exception",
        "[1:a]: [10:00:00][INFO] Exception caught: boom",
        "[1:a]: [10:00:00][ERROR] no exception handler was found",
        " *** Break *** segmentation violation",
        "[FATAL] error while setting up workflow in a: b",
        " *** Break *** bus error",
        "a: b.cxx:3: Assertion `n > 0' failed.",
        "Fatal in <TFile>: no",
        "libc++abi.dylib: terminating with uncaught error",
        "There was a crash.",
        "arrow/array.cc:5:  Check failed: x",
        "terminate called after throwing an instance of 'int'",
        "terminate called without an active",
        "*** Error in `o2-sim': double free",
        "[1:a]: [10:00:00][FATAL] Unable to find object A/B/1",
        f"[ERROR] Workflow crashed - PID 11 (reader) {KILLED}",
        "Traceback (most recent call last):",
    ],
)
def test_signs_of_a_crash(line):
    assert parse_line(2, line.encode()).shows_crash


@pytest.mark.parametrize(
    "line",
    [
        "no exception was thrown",
        "Ran 5 tests, 0 exceptions",
        "an exceptional result",
        "all chips, with the exception of one",
        "Exception handling is on",
        "[1:a]: [10:00:00][INFO] this run is an exception",
        "reading /data/exception/a.root and exception.log with --exception-policy=exception",
        "[1:a]: [10:00:00][ERROR] a complaint",
    ],
)
def test_harmless_lines(line):
    assert not parse_line(2, line.encode()).shows_crash


@given(st.lists(st.integers(0, 60), max_size=12))
def test_the_scan_does_not_depend_on_how_the_log_grows(tmp_path_factory, cuts):
    content = b"Running: grep exception\nan exceptional day\nFatal in X\nok"
    path = tmp_path_factory.getbasetemp() / "growing.log"
    scan = LogScan(path)
    for end in [*sorted(cuts), len(content)]:
        path.write_bytes(content[:end])
        scan.advance()
    scan.advance(is_complete=True)
    assert [(hit.number, hit.text) for hit in scan.hits] == [(3, "Fatal in X")]


def test_the_first_failure_is_not_the_first_error_nor_the_one_that_o2_blames():
    assert summary_of(THROWN).report("o2.log").splitlines() == [
        "o2.log:1504: first failure: its-tracker_t1: Exception while running: bad chip 7. Rethrowing.",
        "    1501 [its-tracker_t1]: [10:00:01][INFO] pulled 499 clusters  [500 such lines]",
        "    1503 [its-tracker_t1]: [10:00:01][INFO] pushed 499 tracks  [500 such lines]",
        ">   1504 [its-tracker_t1]: [10:00:02][ERROR] Exception while running: bad chip 7. Rethrowing.",
        "    1505 [its-tracker_t1]: [10:00:02][FATAL] Unhandled o2::framework::runtime_error reached the top. "
        "Reason: bad chip 7",
        f"    1506 [ERROR] Workflow crashed - PID 12 (its-tracker_t1) {UNCLEAR}",
        "Other devices, perhaps because of it:",
        f"    1507 [ERROR] Workflow crashed - PID 11 (reader) {KILLED}",
    ]


@pytest.mark.parametrize(
    "saved",
    [
        THROWN.replace("\n", "\r\n"),
        "\ufeff" + THROWN.rstrip(),
        THROWN.replace("[ERROR]", "[\x1b[01;31mERROR\x1b[0m]"),
        "".join(f"2025-01-02T03:04:05.678Z {line}\n" for line in THROWN.splitlines()),
    ],
)
def test_a_log_reads_the_same_however_it_was_saved(saved):
    assert summary_of(saved).report("a") == summary_of(THROWN).report("a")


@pytest.mark.parametrize(
    ("ending", "headline"),
    [
        ("[INFO] Quitting\nTASK-EXIT-CODE: 0", None),
        ("10%\r20%\r[9:gpu]: Fatal in X", "gpu: Fatal in X"),
        ("[ERROR] Interrupted by SIGTERM.\n[ERROR] The run was cut short.", "Interrupted by SIGTERM."),
        (
            "[12:its-tracker_t1]: *** Program crashed (Segmentation fault)\n[12:its-tracker_t1]: Backtrace by DPL:",
            "its-tracker_t1: *** Program crashed (Segmentation fault)",
        ),
        (f"[ERROR] Workflow crashed - PID 9 (gpu) {KILLED}", f"gpu: Workflow crashed - PID 9 (gpu) {KILLED}"),
        (
            "[5:ccdb]: [10:00:00][ERROR] CCDBDownloader CURL transfer error - Timeout was reached\n"
            "[5:ccdb]: [10:00:00][FATAL] Unable to find object A/B/1",
            "ccdb: Unable to find object A/B/1",
        ),
        ("[ERROR] invalid workflow in a: Name b is used twice.", "invalid workflow in a: Name b is used twice."),
        (
            "[7:writer]: [10:00:00][ERROR] Some Lifetime::Timeframe data got dropped starting at 4\nTASK-EXIT-CODE: 0",
            "writer: Some Lifetime::Timeframe data got dropped starting at 4",
        ),
        ('Traceback (most recent call last):\n  File "a.py", line 1\nKeyError: 5\nmore', "KeyError: 5"),
        (
            "[7:writer]: [10:00:00][ERROR] disk full\n[ERROR] SEVERE: Device writer (7) returned with 128",
            "writer: disk full",
        ),
        (
            "task timeout reached .. killing all processes\n  gpu (pid 9) is running\n  writer (pid 7) is sleeping",
            "gpu: task timeout reached .. killing all processes",
        ),
        ("[12:its-tracker_t1]: Fatal in X\n[WARN] Restarting its-tracker_t1 (1 of --max-restarts 2).", None),
        (
            "a.sh: line 3: 55 Segmentation fault      o2-sim\nTASK-EXIT-CODE: 139",
            "a.sh: line 3: 55 Segmentation fault      o2-sim",
        ),
    ],
)
def test_kinds_of_failure(ending, headline):
    assert summary_of(START + ending).headline == headline


def test_with_a_bad_exit_code_the_last_error_is_likelier_than_an_early_one():
    ending = "".join(f"[INFO] step {letter}\n" for letter in "abc") + "Error: out of room\nTASK-EXIT-CODE: 1"
    assert summary_of(START + ending).headline == "Error: out of room"


def test_a_bare_exit_code_shows_the_last_lines():
    report = summary_of("Running: make\ncompiling\nno rule for x\nTASK-EXIT-CODE: 2\n").report("a")
    assert report.endswith("       3 no rule for x\n>      4 TASK-EXIT-CODE: 2")


@given(st.lists(st.sampled_from(THROWN.encode().splitlines()[-9:]) | st.binary(max_size=40), max_size=200))
def test_any_bytes_give_a_short_report_that_cannot_steer_the_terminal(lines):
    report = summary_of(b"\n".join([b"start", *lines])).report("a")
    assert report.count("\n") < 70
    assert "\x1b" not in report


def test_the_command_reports_on_each_log(tmp_path):
    (tmp_path / "good.log").write_text(START)
    (tmp_path / "bad.log").write_text(THROWN)
    (tmp_path / "bad.gz").write_bytes(gzip.compress(THROWN.encode()))

    good = shell(tmp_path, "o2flow-log-summary good.log")
    both = shell(tmp_path, "o2flow-log-summary good.log - < bad.log")
    unreadable = shell(tmp_path, "o2flow-log-summary absent.log bad.gz bad.log")

    assert (good.returncode, both.returncode, unreadable.returncode) == (0, 1, 2)
    assert good.stdout.startswith("good.log: no failure in 3 lines\nIts workflow has not ended")
    assert "\nErrors that did not fail the run:\n" in good.stdout
    assert "\n-:1504: first failure: its-tracker_t1" in both.stdout
    assert "cannot read absent.log: No such file or directory" in unreadable.stdout
    assert "cannot read bad.gz: it is no UTF-8 text" in unreadable.stdout
    assert "bad.log:1504" in unreadable.stdout
