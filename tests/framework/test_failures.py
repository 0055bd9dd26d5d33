import re
import subprocess
from types import SimpleNamespace

import pytest

from o2flow.framework.driver import failures
from o2flow.framework.processes.whole_files import whole_file
from o2flow.io.kinds import DEVICE_OUTPUT

ENDLESS = "toy counter --loop -1 --size 100000 --delay 0.01"
REPORT = "--report ../report.json"


@pytest.mark.parametrize("victim", ["counter", "doubler", "summer", "internal-dpl-ccdb-backend"])
def test_a_killed_device_is_reported_and_an_older_output_survives(bench, victim):
    (bench.work / "ccdb/TOY/Factor").mkdir(parents=True)
    (bench.work / "ccdb/TOY/Factor/snapshot.root").write_text("2")
    with whole_file(bench.work / "sums.json", DEVICE_OUTPUT) as older:
        older.write_text("older")
    run = bench.start(f"{ENDLESS} | toy calibrated | toy summer")
    run.wait_for_log("wrote 2")
    device = run.device(victim)

    device.kill()

    assert run.finish().code == 137
    assert re.findall("Workflow crashed.*", run.log) == [
        f"Workflow crashed - PID {device.pid} ({victim}) was killed abnormally with Killed "
        "and exited code was set to 137."
    ]
    assert f"[ERROR]  - Device {victim}: pid {device.pid} (exit 137)" in run.log
    assert (
        f"[ERROR] SEVERE: Device {victim} ({device.pid}) returned with 137\n"
        f"[ERROR] First failure: {victim} (pid {device.pid}) was killed by SIGKILL (Killed)."
    ) in run.log
    (stopped,) = re.findall("Stopped by the driver because of it: (.*)", run.log)
    assert len(stopped.split(", ")) == 3 and victim not in stopped
    assert re.search(r"Timeframes: \d+ read, \d+ written, 0 dropped(, \d+ lost)?\n$", run.log)
    assert bench.files() == ["ccdb", "sums.json"]
    assert (bench.work / "sums.json").read_text() == "older"


@pytest.mark.parametrize("wrapper", ["", "--child-driver 'timeout --foreground 600'"])
def test_nothing_outlives_the_driver_not_even_in_native_code(bench, wrapper):
    run = bench.start(f"{ENDLESS} | toy doubler | toy summer --fault block@2 {wrapper}")
    run.wait_for_log("blocked")
    assert len(bench.files()) == 1

    run.device("summer").parent().kill()

    assert run.finish().code == 137
    assert bench.files() == []


def test_the_driver_cleans_up_if_the_janitor_is_dead(bench):
    run = bench.start(f"{ENDLESS} | toy doubler | toy summer")
    run.wait_for_log("wrote 2")
    (janitor,) = [child for child in run.device("summer").parent().children() if "janitor.py" in child.cmdline()[-1]]

    janitor.kill()
    run.device("summer").kill()

    assert run.finish().code == 137
    assert bench.files() == []


def test_a_failure_after_the_writer_has_finished_leaves_no_output(bench):
    run = bench.run("toy counter --count 1 | toy doubler | toy summer | toy afterburner --pause 1 --fault bug@end")

    assert run.code == 1
    assert "wrote 0" in run.log
    assert bench.files() == []


@pytest.mark.parametrize(
    ("fault", "code", "lines"),
    [
        ("bug@init", 1, ["Exception caught while in Init: ZeroDivisionError: toy bug. Exiting with 1.", "Traceback"]),
        ("bug@1", 1, ["Exception while running: ZeroDivisionError: toy bug. Rethrowing.", "Traceback"]),
        ("segfault@1", 139, ["killed abnormally with Segmentation fault", "toy_devices.py"]),
        ("silent-exit@1", 128, ["(doubler) did not exit correctly however it's not clear why."]),
        ("sys-exit@1", 1, ["SystemExit"]),
    ],
)
def test_a_faulty_device_fails_the_run(bench, fault, code, lines):
    run = bench.run(f"toy counter | toy doubler --fault {fault} | toy summer")

    assert run.code == code
    assert all(line in run.log for line in lines), run.log
    assert "SEVERE: Device doubler" in run.log
    assert bench.files() == []


def test_bad_input_has_a_message_and_no_traceback(bench):
    run = bench.run("toy counter --fault bad-input@2 | toy doubler | toy summer")

    assert run.code == 1
    assert "had at least one message above severity 5: toy input is bad\n" in run.log
    assert "It was reading, at timeslice 2." in run.log
    assert "Traceback" not in run.log
    assert bench.files() == []


def test_a_skipped_output_fails_the_run(bench):
    run = bench.run("toy counter | toy doubler --lazy | toy summer")

    assert run.code == 1
    assert "Expected Lifetime::Timeframe data TOY/DOUBLED/0 was not created for timeslice 0" in run.log


@pytest.mark.parametrize(("name", "cause"), [("absent/sums", "No such file"), (".", "not a regular file")])
def test_an_output_that_cannot_be_written_is_named(bench, name, cause):
    run = bench.run(f"toy counter | toy doubler | toy summer --outfile {name}")

    assert run.code == 1
    assert re.search(rf"cannot write {name}: .*{cause}", run.log)


def test_a_closed_log_ends_the_run(bench):
    run = bench.run(f"set -o pipefail; {ENDLESS} | toy doubler | toy summer --run | head -n 20")

    assert run.code != 0
    assert "Cannot write the log to stdout: Broken pipe" in run.log
    assert "Traceback" not in run.log
    assert bench.files() == []


@pytest.mark.parametrize(
    ("fault", "expected", "innermost"),
    [
        ("bug", {"kind": "python-error", "cause": "raised ZeroDivisionError: toy bug", "native_stack": []}, "in fail"),
        ("segfault", {"kind": "signal", "signal": "SIGSEGV"}, "in string_at"),
        ("abort", {"kind": "signal", "signal": "SIGABRT"}, "in misbehave"),
    ],
)
def test_the_report_has_the_cause_the_stacks_and_the_timeframe_in_hand(bench, fault, expected, innermost):
    run = bench.run(f"toy counter | toy doubler --fault {fault}@1 --pipeline doubler:2 | toy summer {REPORT}")

    report = bench.report()
    failure = report["first_failure"]
    assert (report["ending"], report["exit_code"], report["outputs"]) == ("failed", run.code, [])
    assert failure.items() >= (expected | {"device": "doubler_t1", "timeslice": 1, "tf_counter": 1}).items()
    assert failure["python_stack"][0].endswith(innermost)
    assert "It was processing, with timeslice 1 (tfCounter 1) in hand." in run.log
    assert [device["stopped_by_driver"] for device in report["devices"]] == [True, True, False, True]
    if failure["signal"]:
        assert re.search(r"\*\*\* Program crashed \(.+\)\n.*Backtrace by DPL:\n", run.log)
        assert "libc.so" in failure["native_stack"][0]
        assert failure["native_stack"][0] in run.log.partition("Native stack")[2]


def test_the_first_failure_is_told_from_a_later_one(bench):
    run = bench.run(
        "toy counter --fault bug@2 --delay 1 --error-policy wait --stall-timeout 3 |"
        f"toy afterburner --fault bad-input@0 | toy doubler {REPORT}"
    )

    report = bench.report()
    failed = [failure["device"] for failure in (report["first_failure"], *report["later_failures"])]
    assert failed == re.findall(r"Workflow crashed - PID \d+ \((\w+)\)", run.log)
    assert sorted(failed) == ["afterburner", "counter"]
    assert f"SEVERE: Device {failed[0]}" in run.log
    assert f"Later, and perhaps because of it: {failed[1]}" in run.log
    assert "doubler is waiting for input from counter" in run.log


def test_a_sigterm_to_one_device_is_a_crash(bench):
    run = bench.start(f"{ENDLESS} | toy doubler | toy summer")
    run.wait_for_log("wrote 2")

    run.device("doubler").terminate()

    assert run.finish().code == 143
    assert "was killed by SIGTERM (Terminated). The driver did not send it." in run.log


@pytest.mark.parametrize(
    ("kills_now", "kind", "words"),
    [
        (4, "out-of-memory", "a likely out-of-memory kill"),
        (3, "signal", "Neither the driver nor"),
        (None, "signal", "likely"),
    ],
)
def test_the_kernels_count_tells_an_out_of_memory_kill(monkeypatch, kills_now, kind, words):
    monkeypatch.setattr(failures, "out_of_memory_kills", lambda: kills_now)
    killed = SimpleNamespace(status=-9, failed=None, stall=None, peak_memory_mb=1234.0)

    found_kind, cause = failures._cause(killed, 3)

    assert found_kind == kind
    assert words in cause and "peaked at 1234 MB" in cause


@pytest.mark.parametrize(("level", "code"), [("fatal", 0), ("error", 1)])
def test_a_line_at_the_failure_level_fails_the_run(bench, level, code):
    run = bench.run(f"toy counter | toy doubler --fault complain@1 | toy summer --min-failure-level {level}")

    assert run.code == code
    assert ("had at least one message above severity 4: toy complaint" in run.log) == bool(code)
    assert bench.files() == ([] if code else ["sums.json"])


def test_timeframes_that_do_not_add_up_fail_the_run(bench):
    run = bench.run("toy counter | toy doubler | toy summer --fault miscount@2")

    assert run.code == 1
    assert "The timeframes do not add up: 3 were read, but summer has written 2 and knows of 0 dropped" in run.log
    assert bench.files() == []


def test_two_outputs_of_one_name_fail_at_the_start(bench):
    run = bench.run(f"{ENDLESS} | toy doubler | toy summer | o2flow-timeframe-writer-workflow --outfile sums.json")

    assert run.code == 1
    assert "sums.json: two outputs have this name" in run.log


@pytest.mark.parametrize("writer", ["toy doubler | toy summer", "o2flow-timeframe-writer-workflow"])
def test_a_full_disk_is_named(bench, writer):
    if subprocess.run(["unshare", "-rm", "mount", "-t", "tmpfs", "none", bench.work], capture_output=True).returncode:
        pytest.skip("this user may not mount a small file system")
    pipe = f"mount -t tmpfs -o size=16k none . && cd $PWD && toy counter --count 999 | {writer}; echo code $?; ls -A"

    run = bench.run(f"export -f toy; unshare -rm bash -c '{pipe}'")

    assert re.search(r"gave up: cannot write \S*/(sums.json|timeframes.o2tf): No space left on device", run.log)
    assert "Traceback" not in run.log
    assert run.log.endswith("code 1\n")


def test_a_limit_on_file_size_is_named(bench):
    run = bench.run("ulimit -f 64; toy counter --count 9999 --severity error | o2flow-timeframe-writer-workflow")

    assert run.code == 1
    assert "timeframes.o2tf: File too large" in run.log
    assert bench.files() == []


def test_a_failed_setup_replaces_an_older_report(bench):
    bench.run(f"toy counter {REPORT}")
    assert bench.report()["timeframes"] == {"read": 3, "written": 3, "dropped": 0, "lost": 0}

    bench.run(f"toy counter | toy summer {REPORT}")

    assert bench.report()["exit_code"] == 1
    assert "No matching output found" in bench.report()["first_failure"]["cause"]


def test_a_report_that_cannot_be_written_fails_before_the_start(bench):
    run = bench.run("toy counter --report absent/report.json")

    assert run.code == 1
    assert "cannot write absent/report.json: No such file" in run.log
    assert "Starting" not in run.log
