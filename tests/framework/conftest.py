"""Runs shell pipes of toy commands in a directory of their own, and checks that they leave nothing behind."""

import json
import re
import socket
import subprocess
import sys
from pathlib import Path
from pipes import is_gone, kill_if_left, shell_environment, wait_for

import psutil
import pytest
from ccdb_server import CcdbServer

from o2flow.framework.conditions import http

TOYS = Path(__file__).parent / "toys"
PATIENCE = 60


class Run:
    def __init__(self, pipe, bench):
        self._log_file = bench.root / f"log{len(bench.runs)}"
        with self._log_file.open("w") as log:
            self.shell = subprocess.Popen(
                bench.command(pipe),
                cwd=bench.work,
                env=bench.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._seen = []

    @property
    def log(self):
        return self._log_file.read_text()

    def wait_for_log(self, text):
        wait_for(lambda: self.shell.poll() is not None or text in self.log)
        assert text in self.log
        self._seen = psutil.Process(self.shell.pid).children(recursive=True)

    def device(self, name):
        return psutil.Process(int(re.findall(rf"Starting {name} on pid (\d+)", self.log)[-1]))

    def numbers(self, pattern):
        return [int(number) for number in re.findall(pattern, self.log)]

    def finish(self):
        self.code = self.shell.wait(PATIENCE)
        wait_for(lambda: all(map(is_gone, self._seen)))
        return self

    def abandon(self):
        if self.shell.poll() is None:
            for process in psutil.Process(self.shell.pid).children():
                kill_if_left(process)


class Bench:
    def __init__(self, root):
        self.root, self.work, self.temporary = root, root / "work", root / "t"
        self.work.mkdir()
        self.temporary.mkdir()
        self.runs = []
        self.environment = shell_environment() | {"PYTHONPATH": str(TOYS), "TMPDIR": str(self.temporary)}

    def command(self, pipe):
        return ["bash", "-c", f'toy() {{ exec "{sys.executable}" "{TOYS}/toy.py" "$@"; }}; ulimit -c 0; {pipe}']

    def start(self, pipe):
        self.runs.append(Run(pipe, self))
        return self.runs[-1]

    def run(self, pipe):
        return self.start(pipe).finish()

    def files(self):
        """Without the sidecars of files that are there."""
        names = {path.name for path in self.work.iterdir()}
        return sorted(names - {f"{name}.provenance.json" for name in names})

    def report(self):
        return json.loads((self.root / "report.json").read_text())

    def sums(self):
        return [row["sums"] for row in self.rows()]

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


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(http, "_FIRST_PAUSE", 0.0002)
    with CcdbServer() as server:
        yield server


@pytest.fixture
def dead_url():
    """Bound, so that nothing else can answer there."""
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{deaf.getsockname()[1]}"
