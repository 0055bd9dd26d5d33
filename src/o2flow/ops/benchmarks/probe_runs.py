"""Runs the workflows that benchmarks time, each under its own driver."""

import shlex
import subprocess
import sys
from pathlib import Path

from o2flow.errors import UserError

SCRATCH_PREFIX = "o2flow-benchmark-"


def command(module: str, *options: object) -> str:
    code = f"from o2flow.workflows.{module} import main; main()"
    return shlex.join([sys.executable, "-P", "-c", code, *map(str, options)])


def run_pipe(directory: Path, pipe: str) -> None:
    result = subprocess.run(pipe, shell=True, cwd=directory, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if result.returncode:
        raise UserError(f"a workflow of the benchmark has failed:\n{result.stdout[-2000:]}{result.stderr[-2000:]}")
