"""Runs programs and pipes."""

import json
import shlex
import subprocess
import time
from collections.abc import Sequence
from typing import Any


def output_of(*command: object) -> Any:
    """Of a program that prints JSON."""
    return json.loads(subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, check=True).stdout)


def timed_pipe(stages: Sequence[Sequence[str]]) -> tuple[float, list[tuple[float, str]]]:
    """Its seconds, and the lines of its log with the time at which each came."""
    command = ["bash", "-o", "pipefail", "-c", " | ".join(map(shlex.join, stages))]
    start = time.perf_counter()
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as shell:
        log = [(time.perf_counter() - start, line) for line in shell.stdout or ()]
    if shell.returncode:
        raise RuntimeError(f"{command[-1]} has failed:\n{''.join(line for _, line in log[-20:])}")
    return time.perf_counter() - start, log
