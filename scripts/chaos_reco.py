"""The chaos runs of `o2flow reco`: a CTF is clustered anew, taken to AO2D.root and decoded, and something is struck.

Besides the pipe's promises, the screen must stay quiet and end with the cause.
"""

import json
import os
import random
import re
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import click
import psutil
import uproot
from chaos_tools import SIGNALS, WatchedRun, WrongEndingError, require, wait_until

TIMEFRAMES, LOG, CHECKPOINT = 12, "o2flow-reco.log", "o2flow-checkpoint"
AOD = "AO2D.root"
FULL_DISK = "full disk"  # A limit on the size of a process's files stands in for it.
# With the branch of each that is compared.
OUTPUTS = {
    "o2clus_its.root": "o2sim/ITSClusterComp.mData",
    "o2trac_its.root": "o2sim/ITSTrack_q2pt",
    "tpc-native-clusters.root": "tpcrec/nTPCCluster",
    "tpctracks.root": "tpcrec/TPCTrack_q2pt",
    AOD: "O2track_iu/fIndexCollisions",  # in each timeframe's directory
}
RESTARTED = ("its-entropy-decoder", "its-clusterer", "its-tracker", "tpc-entropy-decoder", "tpc-tracker")
WRITERS = (
    *("its-cluster-writer", "its-track-writer", "tpc-native-cluster-writer", "tpc-track-writer"),
    "internal-dpl-aod-writer",
)
DRIVER_BLOWS = ("SIGKILL", "SIGHUP", "SIGTERM", "SIGINT", FULL_DISK)

Contents = dict[str, list[Any]]  # by file, each timeframe's values


class Trial(NamedTuple):
    number: int
    victim: str
    blow: str
    after_timeframe: int  # 0 is during the start
    recovers: bool

    @classmethod
    def draw(cls, seed: int, number: int) -> "Trial":
        """The command, a writer and any other device take turns."""
        dice = random.Random(f"reco/{seed}/{number}")
        victims, blows = (
            (("driver",), DRIVER_BLOWS),
            (WRITERS, (*SIGNALS, FULL_DISK, FULL_DISK)),
            (("ctf-reader", *RESTARTED), tuple(SIGNALS)),
        )[number % 3]
        return cls(number, dice.choice(victims), dice.choice(blows), dice.randrange(TIMEFRAMES // 2), number % 2 == 1)


class RecoRun(WatchedRun):
    def __init__(self, root: Path, sample: Path, options: list[str]) -> None:
        self.root, self.out, self.log_file = root, root / "out", root / "out" / LOG
        (root / "tmp").mkdir(parents=True, exist_ok=True)
        self.log_file.unlink(missing_ok=True)
        command = ["o2flow", "reco", *map(str, sample.glob("o2_ctf_run*")), "-o", "out", "--report", "report"]
        command += ["--write", "its-tracks,aod,tpc-tracks,tpc-clusters", "--clustering", "production"]
        command += ["--delay", "0.1", *options]
        with (root / "screen").open("w") as screen:
            environment = os.environ | {"TMPDIR": str(root / "tmp")}
            self.driver = psutil.Popen(
                command, cwd=root, env=environment, stdin=subprocess.DEVNULL, stdout=screen, stderr=screen
            )
        self.processes = []
        for name in WRITERS:
            self.wait_for_log(f"Starting {name}")
        self.processes = self.driver.children(recursive=True)

    @property
    def screen(self) -> str:
        return (self.root / "screen").read_text()

    @property
    def report(self) -> Any:
        return json.loads((self.root / "report").read_text())

    @property
    def contents(self) -> Contents:
        found = {}
        for name in (name for name in OUTPUTS if (self.out / name).exists()):
            with uproot.open(self.out / name) as file:
                if name == AOD:
                    frames = file.keys(filter_name="DF_*", recursive=False, cycle=False)
                    found[name] = [file[f"{frame}/{OUTPUTS[name]}"].array().tolist() for frame in frames]
                else:
                    found[name] = file[OUTPUTS[name]].array().tolist()
        return found

    def finish(self) -> int:
        code = super().finish()
        left = {path.name for folder in (self.out, self.root / "tmp") for path in folder.iterdir()}
        require(left <= {*OUTPUTS, LOG, CHECKPOINT}, f"files are left: {left}")
        require(not re.search(r"\[(INFO|WARN|ERROR|FATAL)\]|Traceback", self.screen), "the screen has chatter")
        return code


class RecoTrials:
    def __init__(self, folder: Path, seed: int, jobs: int) -> None:
        self._folder, self._sample, self._seed = folder, folder / "sample", seed
        sizes = ["--timeframes", str(TIMEFRAMES), "--events", "3", "--tpc"]
        command = ["o2flow-sim", "--output-dir", str(self._sample), "--digits", "--ctf", *sizes]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        with ThreadPoolExecutor(jobs) as pool:  # under the load of the trials
            seconds, self._contents = max(pool.map(self._undisturbed, range(jobs)), key=lambda each: each[0])
        self._stall_seconds = round(max(2.0, 1.5 * seconds), 1)

    def run(self, number: int) -> str:
        trial, root = Trial.draw(self._seed, number), self._folder / str(number)
        options = ["--stall-timeout", str(self._stall_seconds)] + ["--max-restarts", "1", "--resume"] * trial.recovers
        run = RecoRun(root, self._sample, options)
        try:
            verdict = self._check(trial, run, _strike(trial, run))
            if trial.recovers and run.contents != self._contents:
                run = RecoRun(root, self._sample, options)
                require(run.finish() == 0 and run.contents == self._contents, "the resumed run has another output")
                require(not (run.out / CHECKPOINT).exists(), "the checkpoint is left")
                verdict += ", then resumed"
        except WrongEndingError as error:
            click.echo(f"WRONG: {trial}: {error}\n{run.screen}\n{run.log[-3000:]}")
            return "WRONG"
        finally:
            run.abandon()
        shutil.rmtree(root)
        return f"reco: {verdict}"

    def _undisturbed(self, job: int) -> tuple[float, Contents]:
        start = time.monotonic()
        run = RecoRun(self._folder / f"undisturbed-{job}", self._sample, [])
        if run.finish() or [*map(len, run.contents.values())] != [TIMEFRAMES] * len(OUTPUTS):
            raise click.ClickException(f"an undisturbed run of o2flow reco has failed:\n{run.screen}")
        return time.monotonic() - start, run.contents

    def _check(self, trial: Trial, run: RecoRun, pid: int) -> str:
        was_over, code = "Quitting" in run.log, run.finish()
        if was_over:  # which only a stalled machine lets happen
            require(run.contents in ({}, self._contents), "a run that was over has a wrong output")
            return "came too late"
        if trial.victim == "driver" and trial.blow != FULL_DISK:
            return self._check_signalled(signal.Signals[trial.blow], run, code)
        if trial.recovers and trial.victim in RESTARTED:
            require(code == 0 and run.contents == self._contents, f"a restarted run has the code {code}")
            require(f"Recovered from: {trial.victim}" in run.screen, "the summary is silent on the restart")
            return "blamed and restarted"
        require(code > 0 and not run.contents, f"a failed run has the code {code}, and outputs {[*run.contents]}")
        cause = "File too large" if trial.blow == FULL_DISK else f"(pid {pid})"
        last_line = run.screen.splitlines()[-1]
        require(last_line.startswith("Error: ") and cause in last_line, "the last line lacks the cause")
        require(run.screen.count(cause) == 1, "the cause is shown again")
        if trial.victim != "driver":
            first, kind = run.report["first_failure"], SIGNALS.get(trial.blow, "bad-input")
            require((first["pid"], first["kind"]) == (pid, kind), f"not {pid} is blamed, but {first}")
            require(f"Workflow crashed - PID {pid}" in run.log, "the log lacks O2's line")
        return "named the full disk" if trial.blow == FULL_DISK else "blamed"

    def _check_signalled(self, number: signal.Signals, run: RecoRun, code: int) -> str:
        if number in (signal.SIGKILL, signal.SIGHUP):
            require(code == -number and not run.contents, f"a killed run has the code {code}, or an output")
            return "killed, and left nothing"
        counts = run.report["timeframes"]
        require(code == 128 + number and counts["read"] == counts["written"], f"code {code} after draining {counts}")
        drained = {name: values[: counts["written"]] for name, values in self._contents.items() if counts["written"]}
        require(run.contents == drained, "a drained output is wrong")
        require("Cut short" in run.screen and number.name in run.screen, "the summary is silent on the signal")
        return "drained"


def _strike(trial: Trial, run: RecoRun) -> int:
    """Returns the victim's pid."""
    wait_until(lambda: run.log.count("Read CTF") >= trial.after_timeframe, "the reader has stopped")
    victim = run.process_of(trial.victim, random.Random(trial.number).choice)
    with suppress(psutil.NoSuchProcess):
        if trial.blow == FULL_DISK:
            victim.rlimit(psutil.RLIMIT_FSIZE, (2000, 2000))
        else:
            victim.send_signal(signal.Signals[trial.blow])
    return victim.pid
