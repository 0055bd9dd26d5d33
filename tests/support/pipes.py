"""Runs the installed commands through a real shell."""

import os
import re
import subprocess
import sys
from pathlib import Path

CRASH_SCAN = r"\b[Ee]xception|segmentation violation|error while setting up|bus error|Assertion.*failed|Fatal in|FATAL"


def shell(directory, pipe):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    environment.pop("ALICEO2_CCDB_LOCALCACHE", None)
    return subprocess.run(
        ["bash", "-c", pipe],
        cwd=directory,
        env=environment,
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
