"""Runs the installed commands through a real shell."""

import os
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

CRASH_SCAN = r"\b[Ee]xception|segmentation violation|error while setting up|bus error|Assertion.*failed|Fatal in|FATAL"


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def kill_if_left(process):
    with suppress(psutil.NoSuchProcess):
        process.kill()


def shell_environment():
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "no_proxy": "127.0.0.1"}
    environment.pop("ALICEO2_CCDB_LOCALCACHE", None)
    environment.pop("PYTHONUNBUFFERED", None)  # it would hide what buffers do to users
    return environment


def shell(directory, pipe):
    return subprocess.run(
        ["bash", "-c", pipe],
        cwd=directory,
        env=shell_environment(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=120,
    )


def succeed(directory, pipe):
    result = shell(directory, f"{pipe} --run")
    assert result.returncode == 0, result.stdout
    assert not re.search(CRASH_SCAN, result.stdout)
    return result.stdout


def fail(directory, pipe):
    files_before = set(directory.iterdir())
    result = shell(directory, f"{pipe} --run")
    assert result.returncode == 1, result.stdout
    assert "Traceback" not in result.stdout
    assert set(directory.iterdir()) == files_before
    return result.stdout
