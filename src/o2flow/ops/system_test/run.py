"""Runs the stages in turn, each under the task wrapper, and records how they have ended."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import click

from o2flow.errors import without_passwords
from o2flow.framework.processes.parent_death import die_with_parent
from o2flow.framework.processes.whole_files import write_whole
from o2flow.io.access import writing
from o2flow.io.junit import FAILED, PASSED, SKIPPED, Case, read_junit, to_junit
from o2flow.io.kinds import JUNIT, QC_PAGE, TEST_METRICS
from o2flow.io.outputs import Outputs
from o2flow.io.provenance import Provenance
from o2flow.ops.jobs.log_summary import summarise
from o2flow.ops.jobs.task_files import Usage, beside
from o2flow.ops.system_test import stages
from o2flow.ops.system_test.conditions_server import HOST, serving_conditions
from o2flow.ops.system_test.settings import WITHOUT_EFFECT, Settings
from o2flow.ops.system_test.stages import CHECKS_FILE, JUNIT_FILE, PAGE_FILE, Stage

METRICS_FILE = "metrics.dat"
_REPORTS = {JUNIT_FILE: JUNIT, CHECKS_FILE: JUNIT, PAGE_FILE: QC_PAGE, METRICS_FILE: TEST_METRICS}
_SUITE, _STAGES = "full_system_test", "stages"
# The tracker and the TPC's device each have all cores, so idle threads must not spin.
_DEFAULT_VARIABLES = {"JOBUTILS_SKIPDONE": "1", "OMP_WAIT_POLICY": "passive"}
_INSTALLATION = Path(__file__).parents[2]  # an input of every stage: changed code must be tested anew


def run_system_test(settings: Settings, commands: Path) -> int:
    """`commands` is the folder of o2flow's executables. Returns the exit code."""
    for name, reason in WITHOUT_EFFECT.items():
        if os.environ.get(name):
            click.echo(f"{name} has no effect: {reason}")
    if not settings.gpu:
        for name in ("GPUTYPE", "GPUMEMSIZE"):
            if os.environ.get(name, "").upper() not in ("", "CPU"):
                click.echo(f"{name} has no effect without ENABLE_GPU_TEST=1")
    planned = [stages.simulation(settings)]
    if not settings.stops_after_data:
        planned += [stages.reconstruction(settings, each) for each in stages.passes(settings)]
        planned += [stages.checks(), stages.page()]
    for stage in planned if settings.prints_workflows else ():
        click.echo(f"# {stage.name}\n" + without_passwords(stage.command).replace(" | o2flow-", " |\n    o2flow-"))
    return _Test(settings, planned, commands).run() if settings.runs else 0


class _Test:
    def __init__(self, settings: Settings, planned: Sequence[Stage], commands: Path) -> None:
        self._settings, self._planned = settings, planned
        self._cases = {stage.name: Case(_STAGES, stage.name, SKIPPED, "not reached") for stage in planned}
        self._checks: list[Case] = []
        self._wrapper: subprocess.Popen[bytes] | None = None
        self._signal = 0
        inherited = {name: value for name, value in os.environ.items() if name not in WITHOUT_EFFECT}
        self._environment = {
            **_DEFAULT_VARIABLES,
            **inherited,
            "PATH": f"{commands}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
            "no_proxy": ",".join(filter(None, [HOST, os.environ.get("no_proxy") or os.environ.get("NO_PROXY")])),
        }

    def run(self) -> int:
        start = time.monotonic()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._on_signal)
        reports = Outputs()
        for path in [reports.reserve(Path(name), kind) for name, kind in _REPORTS.items()]:
            with writing(path):
                path.unlink(missing_ok=True)  # it would speak for another run
        simulation, *others = self._planned
        if self._passes(simulation) and others:
            *passes, checks, page = others
            with serving_conditions(Path(stages.CONDITIONS_FOLDER)) as url:
                self._environment[stages.SERVER_VARIABLE] = url
                has_results = all(self._passes(stage) for stage in passes)
            if has_results:
                self._passes(checks)
                if Path(CHECKS_FILE).exists():  # the page is most needed when a check has failed
                    self._checks = read_junit(Path(CHECKS_FILE))
                    self._write_junit([case for case in self._cases.values() if case.name != page.name])
                    self._passes(page)
        self._write_junit(list(self._cases.values()))
        self._write_metrics()
        return self._conclude(time.monotonic() - start)

    def _on_signal(self, number: int, _: object) -> None:
        self._signal = self._signal or number
        if self._wrapper:
            self._wrapper.send_signal(number)

    def _passes(self, stage: Stage) -> bool:
        if self._signal:
            case = Case(_STAGES, stage.name, FAILED, f"{signal.Signals(self._signal).name} came first")
        else:
            earlier = _written_at(log := Path(stage.log))
            case = _case_of(stage, exit_code=self._run_wrapped(stage), has_run=_written_at(log) != earlier)
        if case.details:
            click.echo(case.details)
        self._cases[stage.name] = case
        return case.outcome == PASSED

    def _run_wrapped(self, stage: Stage) -> int:
        options = [f"--input={name}" for name in (*stage.inputs, _INSTALLATION)]
        options += [f"--output={name}" for name in stage.outputs]
        self._wrapper = subprocess.Popen(
            ["o2flow-taskwrapper", *options, stage.log, stage.command],
            env=self._environment | ({} if stage.may_be_skipped else {"JOBUTILS_SKIPDONE": "0"}),
            stdin=subprocess.DEVNULL,
            start_new_session=True,  # so it gets each signal once, from here
            preexec_fn=partial(die_with_parent, os.getpid()),
        )
        return self._wrapper.wait()

    def _write_junit(self, cases: Sequence[Case]) -> None:
        provenance = Provenance(("o2flow-full-system-test",), self._settings.sample.provenance.settings)
        write_whole(Path(JUNIT_FILE), to_junit(_SUITE, [*cases, *self._checks], provenance), JUNIT)

    def _write_metrics(self) -> None:
        tags, lines = f"conf={_SUITE}_N{self._settings.sample.events},host={socket.gethostname()}", []
        for case in self._cases.values():
            if case.outcome != SKIPPED:
                checks = [check for check in self._checks if check.group == case.name]
                is_good = all(each.outcome != FAILED for each in (case, *checks))
                figures = {"success": is_good, "walltime": case.seconds, **case.figures}
                figures |= {name: value for check in checks for name, value in check.figures.items()}
                lines += [f"{name}_{case.name},{tags} value={value:.10g}\n" for name, value in figures.items()]
        write_whole(Path(METRICS_FILE), "".join(lines), TEST_METRICS)

    def _conclude(self, seconds: float) -> int:
        words = {PASSED: "passed", FAILED: "FAILED", SKIPPED: "skipped"}
        click.echo()
        for case in self._cases.values():
            used = f"{case.seconds:7.1f} s {case.figures['maxmem']:7,.0f} MB" if case.figures else ""
            click.echo(f"{words[case.outcome]:8}{case.name:14}{used:20}  {case.message}".rstrip())
        for case in self._checks:
            click.echo(f"{words[case.outcome]:8}{case.name}: {case.message}")
        failed = [case.name for case in self._cases.values() if case.outcome == FAILED]
        reports = ", ".join(name for name in (PAGE_FILE, JUNIT_FILE, METRICS_FILE) if Path(name).exists())
        if failed:
            verdict = f"Full system test FAILED in {failed[0]}"
        elif self._settings.stops_after_data:
            verdict = "The data is made, and with DISABLE_PROCESSING nothing is tested"
        else:
            verdict = f"Full system test passed {'on the CPU and the GPU' if self._settings.gpu else 'on the CPU'}"
        click.echo(f"{verdict}, after {seconds:.0f} s. See {reports}")
        return 128 + self._signal if self._signal and failed else int(bool(failed))


def _case_of(stage: Stage, exit_code: int, has_run: bool) -> Case:
    log, case = Path(stage.log), Case(_STAGES, stage.name, FAILED if exit_code else PASSED)
    if (has_run or not exit_code) and (usage := Usage.read(log)):
        figures = {"maxmem": usage.peak_memory_mb, "avgmem": usage.mean_memory_mb, "cputime": usage.cpu_seconds}
        case = replace(case, seconds=usage.wall_seconds, figures=figures)
    if not exit_code:
        return case if has_run else replace(case, message=f"finished in an earlier run, as {beside(log, 'done')} says")
    with suppress(OSError), log.open("rb") as stream:
        if has_run and (summary := summarise(stream)).headline:
            return replace(case, message=summary.headline, details=summary.report(stage.log))
    return replace(case, message=f"the task wrapper has exited with {exit_code}")


def _written_at(log: Path) -> int | None:
    with suppress(OSError):
        return log.stat().st_mtime_ns
    return None
