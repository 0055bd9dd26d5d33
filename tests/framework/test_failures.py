import re
import signal

import pytest

ENDLESS = "toy counter --loop -1 --size 100000 --delay 0.01"


@pytest.mark.parametrize("victim", ["counter", "doubler", "summer", "internal-dpl-ccdb-backend"])
def test_a_killed_device_is_reported_and_an_older_output_survives(bench, victim):
    (bench.work / "ccdb/TOY/Factor").mkdir(parents=True)
    (bench.work / "ccdb/TOY/Factor/snapshot.root").write_text("2")
    (bench.work / "sums.json").write_text("older")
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
    assert run.log.endswith(f"[ERROR] SEVERE: Device {victim} ({device.pid}) returned with 137\n")
    assert bench.files() == ["ccdb", "sums.json"]
    assert (bench.work / "sums.json").read_text() == "older"


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_nothing_outlives_the_driver_not_even_in_native_code(bench, number):
    run = bench.start(f"{ENDLESS} | toy doubler | toy summer --fault block@2")
    run.wait_for_log("blocked")
    assert len(bench.files()) == 1

    run.device("summer").parent().send_signal(number)

    assert run.finish().code == 128 + number
    assert "Workflow crashed" not in run.log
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
    run = bench.run(f"ulimit -c 0; toy counter | toy doubler --fault {fault} | toy summer")

    assert run.code == code
    assert all(line in run.log for line in lines), run.log
    assert "SEVERE: Device doubler" in run.log
    assert bench.files() == []


def test_bad_input_has_a_message_and_no_traceback(bench):
    run = bench.run("toy counter --fault bad-input@2 | toy doubler | toy summer")

    assert run.code == 1
    assert run.log.endswith("had at least one message above severity 5: toy input is bad\n")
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
    assert re.search(rf"Cannot write {name}: .*{cause}", run.log)


def test_a_closed_log_ends_the_run(bench):
    run = bench.run(f"set -o pipefail; {ENDLESS} | toy doubler | toy summer --run | head -n 20")

    assert run.code != 0
    assert "Traceback" not in run.log
    assert bench.files() == []
