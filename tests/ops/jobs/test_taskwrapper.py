"""o2flow-taskwrapper on real processes."""

import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from pipes import is_gone, shell, shell_environment, wait_for

import psutil
import pytest

from o2flow.ops.jobs.task_files import Usage

WRAP = "o2flow-taskwrapper task.log"
TOYS = Path(__file__).parents[2] / "framework" / "toys"
TIMED_OUT = "task timeout reached .. killing all processes"
# A child, an orphan in a session of its own, and one that ignores SIGTERM. Each notes its pid.
SCATTER = (
    "sleep 300 & echo $! >> pids; (setsid sleep 300 & echo $! >> pids); "
    '(trap "" TERM; exec sleep 300) & echo $! >> pids; touch started'
)


def survivors(directory):
    pids = [int(pid) for pid in (directory / "pids").read_text().split()]
    assert len(pids) == 3
    return [process.pid for process in psutil.process_iter() if process.pid in pids and not is_gone(process)]


def start(directory, command):
    arguments = ["o2flow-taskwrapper", "task.log", command]
    wrapper = subprocess.Popen(arguments, cwd=directory, env=shell_environment(), stdout=subprocess.PIPE, text=True)
    wait_for((directory / "started").exists)
    return wrapper


def toy_pipe(doubler_options, driver_options=""):
    toy = f"{sys.executable} {TOYS}/toy.py"
    pipe = f"{toy} counter | {toy} doubler {doubler_options} | {toy} summer {driver_options} --run"
    return f"PYTHONPATH={TOYS} {WRAP} '{pipe}'"


def test_a_good_task_leaves_o2s_files(tmp_path):
    result = shell(tmp_path, f"{WRAP} 'echo out; printf err >&2'")

    assert result.returncode == 0
    assert result.stdout.startswith("Launching task: echo out; printf err >&2 &> task.log &\n")
    assert (tmp_path / "task.log").read_text() == "Running: echo out; printf err >&2\nout\nerr\nTASK-EXIT-CODE: 0\n"
    done = (tmp_path / "task.log_done").read_text()
    assert done.startswith('Command "echo out; printf err >&2" successfully finished.\n')
    assert re.match(r"#walltime \d+\.\d\d\n", (tmp_path / "task.log_time").read_text())


def test_several_words_reach_the_program_as_they_are(tmp_path):
    assert shell(tmp_path, f"{WRAP} printf '%s|' 'a b' '$(touch x); *' --help").returncode == 0
    assert "\na b|$(touch x); *|--help|\n" in (tmp_path / "task.log").read_text()


@pytest.mark.parametrize(
    ("command", "code"), [("'exit 3'", 3), ("'false | cat'", 1), ("no-such-program now", 127), ("'kill -SEGV $$'", 139)]
)
def test_a_failure_keeps_its_exit_code_and_removes_an_older_done_file(tmp_path, command, code):
    (tmp_path / "task.log_done").touch()
    result = shell(tmp_path, f"JOBUTILS_PRINT_ON_ERROR=1 {WRAP} {command}")

    assert result.returncode == code
    assert f"had nonzero exit code {code}\n----- Last log: -----\nRunning: " in result.stdout
    assert result.stdout.endswith(f"TASK-EXIT-CODE: {code}\n----- End of log -----\n")
    assert not (tmp_path / "task.log_done").exists()


def test_noexit_lets_a_script_go_on_without_calling_the_task_done(tmp_path):
    result = shell(tmp_path, f"set -e; JOBUTILS_NOEXIT_ON_ERROR=ON {WRAP} 'exit 3'; echo went on")
    assert result.stdout.endswith("had nonzero exit code 3\nwent on\n")
    assert not (tmp_path / "task.log_done").exists()


def test_a_rerun_skips_a_task_until_something_changes(tmp_path):
    def runs(command="cat named >> trace; touch made", skip="ON"):
        wrapper = f"JOBUTILS_SKIPDONE={skip} o2flow-taskwrapper --input folder --output made task.log"
        result = shell(tmp_path, f"{wrapper} '{command}'")
        assert result.returncode == 0
        assert ("Launching task" in result.stdout) != ("Skipping task since file task.log_done found" in result.stdout)
        return result.stdout.partition("Launching task")[0] if "Launching task" in result.stdout else None

    (tmp_path / "folder").mkdir()
    for name in ("named", "trace", "folder/given"):
        (tmp_path / name).write_text("a")
    assert runs() == ""
    (tmp_path / "trace").write_text("a later task has written here")
    (tmp_path / "named").write_text("a")
    assert runs() is None
    assert runs(skip="0") == ""
    (tmp_path / "named").write_text("b")
    assert "since named has changed" in runs()
    (tmp_path / "folder/given").write_text("b")
    assert "since folder has changed" in runs()
    (tmp_path / "made").unlink()
    assert "since made is missing" in runs()
    assert "since the command has changed" in runs("true")
    (tmp_path / "task.log_done").write_text("")
    assert runs() is None


def test_a_crash_in_a_supervised_file_kills_all(tmp_path):
    command = f"{SCATTER}; echo fine > other.log; printf 'terminate called after throwing' >> other.log; wait"
    result = shell(tmp_path, f'JOBUTILS_JOB_SUPERVISEDFILES="absent other.log" {WRAP} "$(cat <<"E"\n{command}\nE\n)"')

    assert result.returncode == 1
    assert "Detected critical problem in logfile other.log\n" in result.stdout
    assert (tmp_path / "encountered_exceptions_list").read_text() == "other.log:terminate called after throwing\n"
    assert not survivors(tmp_path)


def test_a_crash_fails_a_task_that_exits_0_at_once(tmp_path):
    result = shell(tmp_path, f"JOBUTILS_PRINT_ON_ERROR=1 {WRAP} 'seq 5; echo Fatal in TFile; seq 6 9'")

    assert result.returncode == 1
    assert "Detected critical problem in logfile task.log\n" in result.stdout
    assert "task.log:5:4\ntask.log:6:5\ntask.log:7:Fatal in TFile\ntask.log:8:6\ntask.log:9:7\n-----" in result.stdout
    assert not (tmp_path / "task.log_done").exists()


def test_a_time_out_ends_the_whole_tree_and_nothing_else(tmp_path):
    """The bystander has the wrapper as its parent, and is in its process group."""
    bystander = "sleep 300 > /dev/null 2>&1 & echo $! > bystander"
    result = shell(
        tmp_path, f"{bystander}; JOBUTILS_JOB_TIMEOUT=1 exec {WRAP} '{SCATTER}; while :; do echo flood; done'"
    )
    other = psutil.Process(int((tmp_path / "bystander").read_text()))
    status = other.status()
    other.kill()

    assert status == psutil.STATUS_SLEEPING
    assert result.returncode == 1
    assert TIMED_OUT in result.stdout
    assert not survivors(tmp_path)
    for pid in (tmp_path / "pids").read_text().split():
        assert f"killing child {pid}\n" in result.stdout
        assert f"sleep (pid {pid}) is sleeping" in (tmp_path / "task.log_state").read_text()


def test_an_idle_task_is_killed_and_a_busy_one_is_not(tmp_path):
    result = shell(tmp_path, f"JOBUTILS_JOB_KILLINACTIVE=1 {WRAP} 'timeout 2 sha1sum /dev/zero; echo idle; sleep 300'")
    assert result.returncode == 1
    assert "\nidle\ntask inactivity limit reached .. killing all processes\n" in (tmp_path / "task.log").read_text()


def test_a_restarted_device_is_no_critical_problem(tmp_path):
    (work := tmp_path / "work").mkdir()
    result = shell(work, toy_pipe("--fault bug@1!", "--max-restarts 1"))

    assert result.returncode == 0, result.stdout
    assert "Workflow crashed" in (work / "task.log").read_text()
    summary = shell(work, "o2flow-log-summary task.log")
    assert "Crashes that the run has outlived:" in summary.stdout


def test_a_stuck_workflow_is_located_and_leaves_no_files(tmp_path):
    """The wrapper's limit must not come before the fault, however slow the machine: so it is one of inactivity."""
    for name in "work", "temporary":
        (tmp_path / name).mkdir()
    variables = f"TMPDIR={tmp_path}/temporary JOBUTILS_JOB_KILLINACTIVE=3"

    result = shell(tmp_path / "work", f"{variables} {toy_pipe('--fault block@1')}")

    assert result.returncode == 1
    state = (tmp_path / "work/task.log_state").read_text()
    assert re.match(r"doubler \(pid \d+\) is processing, with timeslice 1 ", state), state
    assert "in block_in_native_code" in state
    assert not [*(tmp_path / "temporary").iterdir(), *(tmp_path / "work").glob("*.partial")]


def test_a_signal_reaches_the_task_and_a_second_kills_it(tmp_path):
    with start(tmp_path, f"trap 'touch asked' TERM; {SCATTER}; while :; do sleep 0.05; done") as wrapper:
        wrapper.send_signal(signal.SIGTERM)
        wait_for((tmp_path / "asked").exists)
        time.sleep(0.5)  # two signals at once count as one
        wrapper.send_signal(signal.SIGTERM)
    assert wrapper.returncode == 143
    assert not survivors(tmp_path)
    assert not (tmp_path / "task.log_done").exists()


def test_a_killed_wrapper_takes_its_task_along_and_a_second_is_refused(tmp_path):
    with start(tmp_path, f"{SCATTER}; wait") as wrapper:
        second = shell(tmp_path, f"{WRAP} true")
        before = survivors(tmp_path)
        wrapper.kill()
    wait_for(lambda: not survivors(tmp_path))

    assert len(before) == 3
    assert (second.returncode, second.stdout) == (1, "Error: another task is running with the log task.log\n")
    assert (tmp_path / "task.log").read_text().startswith("Running: sleep 300")


def test_the_memory_is_that_of_all_processes_together(tmp_path):
    (tmp_path / "hold.py").write_text(
        "import os, time\n"
        "read_end, write_end = os.pipe()\n"
        "child = os.fork()\n"
        "held = b'x' * 100_000_000\n"
        "os.read(read_end, 1) if child else os.write(write_end, b'.')\n"
        "time.sleep(1)\n"
    )
    assert shell(tmp_path, f"{WRAP} {sys.executable} hold.py").returncode == 0
    assert 200 < Usage.read(tmp_path / "task.log").peak_memory_mb < 350


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (f"JOBUTILS_JOB_TIMEOUT=soon {WRAP} true", "JOBUTILS_JOB_TIMEOUT"),
        (f"JOBUTILS_JOB_TIMEOUT=nan {WRAP} true", "nan is no number of seconds"),
        (f"{WRAP} ''", "COMMAND is empty"),
        ("o2flow-taskwrapper absent/task.log true", "cannot write absent/task.log: No such file or directory"),
    ],
)
def test_bad_settings_start_nothing(tmp_path, command, cause):
    result = shell(tmp_path, command)
    assert result.returncode
    assert cause in result.stdout
    assert not any(tmp_path.iterdir())
