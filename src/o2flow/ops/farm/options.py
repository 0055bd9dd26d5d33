"""What the user asks of a farm. `--help` needs this, so it imports no Dask."""

import re
from dataclasses import dataclass
from pathlib import Path

from o2flow.errors import UserError

DEFAULT_CORES, DEFAULT_MEMORY = 4, "8GB"

_OF_SLURM = ("queue", "account", "walltime")
_OF_JOBS = (*_OF_SLURM, "cores", "memory", "interface", "job_directive", "job_prologue")
_ONE_WORD = re.compile(r"\w[\w.,:@+-]*", re.ASCII)


@dataclass(frozen=True)
class ClusterOptions:
    kind: str | None = None  # local, slurm or htcondor; None with a scheduler
    scheduler: str | None = None
    workers: int | None = None
    queue: str | None = None
    account: str | None = None
    walltime: str | None = None
    cores: int | None = None
    memory: str | None = None
    interface: str | None = None
    job_directive: tuple[str, ...] = ()
    job_prologue: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        idle = {None: ("workers", *_OF_JOBS), "local": _OF_JOBS, "htcondor": _OF_SLURM}.get(self.kind, ())
        for name in idle:
            if getattr(self, name):
                place = f"--cluster {self.kind}" if self.kind else "--scheduler"
                raise UserError(f"--{name.replace('_', '-')} has no effect with {place}")
        for name in (*_OF_SLURM, "interface"):  # they go into the job script as they are
            if (value := getattr(self, name)) is not None and not _ONE_WORD.fullmatch(value):
                raise UserError(f"--{name} takes letters, digits and _.,:@+-, not {value!r}")
        for line in self.job_directive:
            if "\n" in line or (self.kind == "htcondor" and "=" not in line):
                raise UserError(f"--job-directive takes one line, for HTCondor as NAME=VALUE, not {line!r}")


@dataclass(frozen=True)
class FarmOptions:
    inputs: tuple[str, ...]
    output_dir: Path
    file_regex: str | None
    files_per_task: int
    retries: int
    max_failures: int | None
    worker_timeout: int
    merge: bool
