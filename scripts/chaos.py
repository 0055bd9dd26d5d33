#!/usr/bin/env python3
"""Kills, stops or breaks a random process of a workflow at a random moment, and checks how each run ends.

The seed fixes who is struck, how and when. Thread timing still differs from run to run.
"""

import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

import click
import psutil
from chaos_reco import RecoTrials
from chaos_tools import SIGNALS, TOO_LATE, WatchedRun, WrongEndingError, require
from chaos_workflow import TIMEFRAMES, order_file

from o2flow.compute.host_memory import mapped_bytes
from o2flow.ctf.file import CtfFile
from o2flow.ctf.its import ITS
from o2flow.errors import UserError

WORKFLOW = Path(__file__).with_name("chaos_workflow.py")
CONDITIONS = "internal-dpl-ccdb-backend"
OUTPUT, CHECKPOINT = "digests.txt", "o2flow-checkpoint"
CTF_WRITER = ["o2flow-ctf-writer-workflow", "--output-dir", "../ctf", "--min-file-size", "1500000"]
ORDERS = {"raise": "python-error", "exit": "exit", "crash": "signal", "hang": "stall"}
BLOWS = {
    **dict.fromkeys(("source", "scale", "fold", "writer"), (*SIGNALS, *ORDERS)),
    **dict.fromkeys(("ctf-writer", CONDITIONS), tuple(SIGNALS)),
    "driver": ("SIGKILL", "SIGTERM", "SIGINT", "SIGSTOP"),
    "janitor": ("SIGKILL", "SIGSTOP"),
}
RESTARTED = ("scale", "fold", CONDITIONS)


@dataclass(frozen=True)
class Trial:
    number: int
    victim: str
    blow: str
    after_timeframe: int | None  # None is during the start
    delay: float  # as a fraction of the start, or of a timeframe
    lanes: int
    recovers: bool

    @classmethod
    def draw(cls, seed: int, number: int) -> "Trial":
        dice = random.Random(f"{seed}/{number}")
        (victim,) = dice.choices(list(BLOWS), weights=(2, 4, 4, 2, 3, 1, 2, 0.5))
        (moment,) = dice.choices((None, dice.randrange(TIMEFRAMES - 1), TIMEFRAMES - 1), weights=(2, 7, 1))
        return cls(
            number, victim, dice.choice(BLOWS[victim]), moment, dice.random(), dice.randint(1, 3), number % 2 == 1
        )


@dataclass(frozen=True)
class Baseline:
    output: str
    stored: list[tuple[int, int]]
    seconds: float

    @property
    def stall_seconds(self) -> float:
        """Well above the time that a healthy device takes to start, on this machine and under this load."""
        return round(max(2.0, 1.5 * self.seconds), 1)


@cache
def saved_workflow() -> bytes:
    command = [sys.executable, str(WORKFLOW), "--dump-workflow"]
    return subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, check=True).stdout


class Run(WatchedRun):
    def __init__(self, root: Path, options: list[str]) -> None:
        self.root, self.work, self._temporary = root, root / "work", root / "tmp"
        for folder in (self.work, self._temporary, root / "ctf", root / "ccdb/TEST/Factor"):
            folder.mkdir(parents=True, exist_ok=True)
        (root / "ccdb/TEST/Factor/snapshot.root").write_text("3")
        self.log_file = root / f"log-{len(list(root.glob('log-*')))}"
        (root / "workflow").write_bytes(saved_workflow())
        with self.log_file.open("w") as log, (root / "workflow").open() as workflow:
            self.driver = psutil.Popen(
                [*CTF_WRITER, "--condition-backend", "file://../ccdb", "--report", "../report", *options],
                cwd=self.work,
                env=os.environ | {"TMPDIR": str(self._temporary)},
                stdin=workflow,
                stdout=log,
                stderr=log,
            )
        self.wait_for_log("Starting writer")
        self.wait_for_log("Starting ctf-writer")
        self.processes = self.driver.children(recursive=True)

    @property
    def report(self) -> Any:
        return json.loads((self.root / "report").read_text())

    @property
    def output(self) -> str | None:
        return (self.work / OUTPUT).read_text() if (self.work / OUTPUT).exists() else None

    @property
    def stored(self) -> list[tuple[int, int]]:
        """Each timeframe of the CTF files, with the sum of its words. They must be whole, however the run has ended."""
        stored = []
        try:
            for path in sorted((self.root / "ctf").iterdir()):
                with CtfFile(str(path)) as file:
                    sums = (int(file.read([ITS], entry, mapped_bytes)[0].words.sum()) for entry in range(len(file)))
                    stored += [(file.timing(entry).tf_counter, total) for entry, total in enumerate(sums)]
        except UserError as error:
            raise WrongEndingError(error) from None
        return stored

    def finish(self) -> int:
        """Checks that the run ends, and leaves nothing behind."""
        code = super().finish()
        left = {path.name for path in (*self.work.iterdir(), *self._temporary.iterdir(), *self.root.rglob("*.partial"))}
        require(left <= {OUTPUT, f"{OUTPUT}.provenance.json", CHECKPOINT}, f"files are left: {left}")
        return code


def strike(trial: Trial, run: Run, baseline: Baseline) -> tuple[int | None, bool]:
    """Returns the pid that a signal was sent to, and whether the run was over by then."""
    if trial.after_timeframe is None:
        time.sleep(trial.delay * baseline.seconds / 2)
    else:
        run.wait_for_log(f"wrote {trial.after_timeframe}.")
        time.sleep(trial.delay * 0.02)
    if trial.blow in ORDERS:
        (run.root / "order").write_text(trial.blow)
        (run.root / "order").rename(order_file(run.work, trial.victim))
        return None, False
    victim = run.process_of(trial.victim, random.Random(trial.number).choice)
    with suppress(psutil.NoSuchProcess):
        victim.send_signal(signal.Signals[trial.blow])
        if (trial.victim, trial.blow) == ("driver", "SIGSTOP"):
            time.sleep(baseline.stall_seconds + 1)
            victim.resume()
    if trial.blow == "SIGTERM":
        time.sleep(1)  # a device waits to see whether the signal was meant for the whole job
    return victim.pid, "Quitting" in run.log


def check_driver_ending(trial: Trial, run: Run, code: int, was_over: bool, baseline: Baseline) -> str:
    if trial.blow == "SIGKILL":
        require(code == -signal.SIGKILL or was_over, f"a killed driver has the code {code}")
        require(run.output in (None, baseline.output if was_over else None), "a killed run has left an output")
        return "killed, and left nothing"
    number, written = signal.Signals[trial.blow], run.report["timeframes"]["written"]
    require(code == 128 + number or (was_over and code in (0, -number)), f"an interrupted run has the code {code}")
    require(run.report["timeframes"]["read"] == written, "a drained run has lost timeframes")
    require((run.output or "").splitlines() == baseline.output.splitlines()[:written], "a drained output is wrong")
    require(len(run.stored) == written, "a drained run has not closed its CTF")
    return "drained"


def check_ending(trial: Trial, run: Run, pid: int | None, was_over: bool, baseline: Baseline) -> str:
    code, stored = run.finish(), run.stored
    require(stored == baseline.stored[: len(stored) if code else None], f"the CTFs hold {stored}")
    if trial.victim == "driver" and trial.blow != "SIGSTOP":
        return check_driver_ending(trial, run, code, was_over, baseline)
    if trial.blow in ORDERS:
        pid = next((int(path.name.rpartition("-")[2]) for path in run.root.glob("taken-by-*")), None)
        was_over = pid is None
    report = run.report
    failures = [
        each for each in (report["first_failure"], *report["later_failures"], *report["recovered_failures"]) if each
    ]
    require(run.output == (None if code else baseline.output), f"the output is wrong for a run with the code {code}")
    if not failures:
        require(code == 0, f"the run has the code {code}, and nobody is blamed")
        require(was_over or trial.victim in ("driver", "janitor"), "the blow has gone unnoticed")
        return TOO_LATE if was_over else "did no harm"
    kind = (SIGNALS | ORDERS)[trial.blow]
    require([(each["pid"], each["kind"]) for each in failures] == [(pid, kind)], f"not {pid} is blamed, but {failures}")
    require(re.findall(r"Workflow crashed - PID (\d+)", run.log) == [str(pid)], "the log blames another")
    require((code == 0) == (trial.recovers and trial.victim in RESTARTED), f"the run has the code {code}")
    return "blamed" if code else "blamed and restarted"


def check_resumption(root: Path, options: list[str], earlier: Run, baseline: Baseline) -> None:
    finished = min(len(re.findall(r"wrote \d+\.", earlier.log)), len(earlier.stored))
    for order in root.glob("order-*"):
        order.unlink()
    run = Run(root, options)
    require(run.finish() == 0 and run.output == baseline.output, "the resumed run has another output")
    require(run.stored == baseline.stored, "the resumed run has other CTFs")
    skipped = sum(map(int, re.findall(r"source skips (\d+) finished", run.log)))
    # The last line may have come just ahead of the journal's entry.
    require(skipped >= finished - 1, f"{finished} timeframes were finished, but only {skipped} are skipped")
    require(not (run.work / CHECKPOINT).exists(), "the checkpoint is left")


def run_trial(folder: Path, baseline: Baseline, trial: Trial) -> str:
    root = folder / str(trial.number)
    options = ["--pipeline", f"scale:{trial.lanes},fold:{trial.lanes % 2 + 1}"]
    options += ["--stall-timeout", str(baseline.stall_seconds)] + ["--max-restarts", "1", "--resume"] * trial.recovers
    try:
        run = Run(root, options)
        try:
            verdict = check_ending(trial, run, *strike(trial, run, baseline), baseline)
        finally:
            run.abandon()
        if trial.recovers and run.output != baseline.output:
            check_resumption(root, options, run, baseline)
            verdict += ", then resumed"
    except WrongEndingError as error:
        click.echo(f"WRONG: {trial}: {error}\n{(root / 'log-0').read_text()[-3000:]}")
        return "WRONG"
    shutil.rmtree(root)
    return verdict


def run_until_struck(folder: Path, baseline: Baseline, trial: Trial) -> list[str]:
    """A blow that finds its victim finished is repeated earlier."""
    verdicts = [run_trial(folder, baseline, trial)]
    while verdicts[-1] == TOO_LATE:
        trial = replace(trial, after_timeframe=(trial.after_timeframe or 0) // 2 or None, delay=trial.delay / 2)
        verdicts.append(run_trial(folder, baseline, trial))
    return verdicts


def undisturbed(root: Path) -> Baseline:
    saved_workflow()
    start = time.monotonic()
    run = Run(root, ["--pipeline", "scale:3,fold:2"])
    code, seconds = run.finish(), time.monotonic() - start
    if code or not len((run.output or "").splitlines()) == len(run.stored) == TIMEFRAMES:
        raise click.ClickException(f"an undisturbed run has failed:\n{run.log}")
    return Baseline(run.output or "", run.stored, seconds)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--runs", default=300, help="Every other one has --max-restarts and --resume.")
@click.option("--reco-runs", type=int, help="Further runs, of `o2flow reco` on a CTF.  [default: a quarter as many]")
@click.option("--seed", default=1)
@click.option("--jobs", default=max(1, (os.cpu_count() or 1) // 4), help="Runs at a time.")
def main(runs: int, reco_runs: int | None, seed: int, jobs: int) -> None:
    named_memory, verdicts = set(Path("/dev/shm").iterdir()), Counter[str]()
    reco_runs = runs // 4 if reco_runs is None else reco_runs
    with tempfile.TemporaryDirectory(prefix="chaos") as name, ThreadPoolExecutor(jobs) as pool:
        folder = Path(name)
        if runs:
            baselines = pool.map(undisturbed, [folder / f"undisturbed-{job}" for job in range(jobs)])
            baseline = max(baselines, key=lambda each: each.seconds)
            trials = [Trial.draw(seed, number) for number in range(runs)]
            verdicts.update(chain.from_iterable(pool.map(partial(run_until_struck, folder, baseline), trials)))
        if reco_runs:
            reco = RecoTrials(folder / "reco", seed, jobs)
            verdicts.update(pool.map(reco.run, range(reco_runs)))
    for verdict, count in verdicts.most_common():
        click.echo(f"{count:5} {verdict}")
    if new_memory := set(Path("/dev/shm").iterdir()) - named_memory:
        raise click.ClickException(f"/dev/shm has new files: {new_memory}")
    if verdicts["WRONG"]:
        raise click.ClickException(f"{verdicts['WRONG']} of {runs + reco_runs} runs have ended wrongly")


if __name__ == "__main__":
    main()
