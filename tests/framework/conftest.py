"""Runs shell pipes of toy commands in a directory of their own, and checks that they leave nothing behind."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

TOYS = Path(__file__).parent / "toys"
PATIENCE = 60


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Run:
    def __init__(self, pipe, bench):
        self._log_file = bench.root / "log"
        script = f'toy() {{ exec "{sys.executable}" "{TOYS}/toy.py" "$@"; }}; {pipe}'
        environment = os.environ | {"PYTHONPATH": str(TOYS), "TMPDIR": str(bench.temporary)}
        environment.pop("ALICEO2_CCDB_LOCALCACHE", None)
        with self._log_file.open("w") as log:
            self.shell = subprocess.Popen(
                ["bash", "-c", script],
                cwd=bench.work,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._seen = []

    @property
    def log(self):
        return self._log_file.read_text()

    def wait_for_log(self, text):
        wait_for(lambda: text in self.log)
        self._seen = psutil.Process(self.shell.pid).children(recursive=True)

    def device(self, name):
        return psutil.Process(int(re.search(rf"Starting {name} on pid (\d+)", self.log)[1]))

    def finish(self):
        self.code = self.shell.wait(PATIENCE)
        wait_for(lambda: all(map(is_gone, self._seen)))
        return self

    def abandon(self):
        if self.shell.poll() is None:
            for process in psutil.Process(self.shell.pid).children():
                process.kill()


class Bench:
    def __init__(self, root):
        self.root, self.work, self.temporary = root, root / "work", root / "t"
        self.work.mkdir()
        self.temporary.mkdir()
        self.runs = []

    def start(self, pipe):
        self.runs.append(Run(pipe, self))
        return self.runs[-1]

    def run(self, pipe):
        return self.start(pipe).finish()

    def files(self):
        return sorted(path.name for path in self.work.iterdir())

    def rows(self, name="sums.json"):
        return [json.loads(line) for line in (self.work / name).read_text().splitlines()]


@pytest.fixture
def bench(tmp_path_factory):
    bench = Bench(tmp_path_factory.mktemp("run"))
    yield bench
    for run in bench.runs:
        run.abandon()
    assert not list(bench.temporary.iterdir())
    assert not list(bench.work.rglob("*.partial"))
