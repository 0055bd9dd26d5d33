"""The driver's handle on one process: starts it, takes its reports and records how it ended."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from functools import partial

import msgspec

from o2flow.framework.declaring.common_options import MIN_FAILURE_LEVEL, QUIET
from o2flow.framework.driver.console import Console
from o2flow.framework.driver.device_log import DeviceLog
from o2flow.framework.driver.line_pipe import LinePipe
from o2flow.framework.driver.warning_lines import WarningLines
from o2flow.framework.log import FAILURE_LEVELS
from o2flow.framework.planning.topology import CONDITIONS_DEVICE
from o2flow.framework.processes.launch import DEVICE_MODULE, Launch
from o2flow.framework.processes.memory_files import as_stdin
from o2flow.framework.processes.parent_death import die_with_parent
from o2flow.framework.processes.reports import Closed, Dropped, Failed, Reads, Ready, Scratch, Staged, parse_report

_FORCED_EXIT_CODE = 128
# numpy's idle threads would spin on every core for a tenth of a second, just when all devices start.
_FOR_USERS_CODE, _FOR_BUILT_IN = {"OPENBLAS_THREAD_TIMEOUT": "4"}, {"OPENBLAS_NUM_THREADS": "1"}
# OpenMP's threads bridge the Python between two kernels, and then leave their cores to other devices.
_SHORT_SPIN = {"GOMP_SPINCOUNT": "5000"}


class DeviceProcess:
    def __init__(self, launch: Launch, console: Console, warnings: WarningLines) -> None:
        configuration = launch.plan.configuration
        self.launch, self.id, self.device = launch, launch.id, launch.seat.device
        failure_level = FAILURE_LEVELS[configuration[MIN_FAILURE_LEVEL]]
        self.log = DeviceLog(
            failure_level, None if configuration[QUIET] else console.write, partial(warnings.add, self.device)
        )
        self.output, self.reports = LinePipe(self.log.take), LinePipe(self._take_reports)
        self.staged: list[Staged] = []
        self.temporaries: list[str] = []
        self.closed: list[str] = []  # the files of a series
        self.inputs: list[str] = []  # until the driver has taken them up
        self.dropped: list[Dropped] = []
        self.failed: Failed | None = None
        self.is_ready = self.has_finished = self.outlasts_publishing = False
        self.stall: str | None = None  # why the driver has given it up
        self.peak_memory_mb = self.cpu_seconds = 0.0  # known at its end
        self._signals_sent: set[int] = set()
        try:
            self._process = _spawn(replace(launch, report_pipe=self.reports.write_end), self.output.write_end)
        finally:
            os.close(self.output.write_end)
            os.close(self.reports.write_end)
        self.pid = self._process.pid
        self.log.prefix = f"[{self.pid}:{launch.plan.label(self.id)}]: "

    @property
    def status(self) -> int | None:
        """As in subprocess: None until the end has been noticed, and negative for a signal."""
        return self._process.returncode

    @property
    def exit_code(self) -> int:
        """As O2 reports it."""
        if self.status is not None and self.status < 0:
            return 128 - self.status
        return 0 if self.status == 0 and self.has_finished else _FORCED_EXIT_CODE

    @property
    def was_stopped(self) -> bool:
        """By the driver, and for no fault of its own."""
        if self.status is None or not self.exit_code or self.failed or self.stall:
            return False
        return -self.status in self._signals_sent if self.status < 0 else bool(self._signals_sent)

    @property
    def has_crashed(self) -> bool:
        return self.status is not None and self.exit_code != 0 and not self.was_stopped

    def notice_end(self) -> bool:
        """True once: when the process is found dead, and its last words have been read."""
        if self.status is not None or not os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            return False
        self.kill()
        return True

    def send_signal(self, number: int) -> None:
        if self.status is None:
            self._signals_sent.add(number)
            self._signal_group(number)

    def kill(self) -> None:
        """End the process and whatever it has started. Until it is reaped, its pid cannot belong to another."""
        if self.status is None:
            self._signal_group(signal.SIGKILL)
            _, status, usage = os.wait4(self.pid, 0)
            self._process.returncode = os.waitstatus_to_exitcode(status)
            self.peak_memory_mb = round(usage.ru_maxrss * 1024 / 1e6, 1)
            self.cpu_seconds = round(usage.ru_utime + usage.ru_stime, 3)
            self.reports.read()
            self.output.read()
            self.output.finish_line()

    def _signal_group(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    def _take_reports(self, lines: list[str]) -> None:
        for report in map(parse_report, lines):
            if isinstance(report, Staged):
                self.staged.append(report)
                self.temporaries.append(report.temporary)
            elif isinstance(report, Scratch):
                self.temporaries.append(report.temporary)
            elif isinstance(report, Closed):
                self.closed.append(report.final)
            elif isinstance(report, Reads):
                self.inputs += report.paths
            elif isinstance(report, Ready):
                self.is_ready = True
            elif isinstance(report, Dropped):
                self.dropped.append(report)
            elif isinstance(report, Failed):
                self.failed = report
            else:
                self.has_finished, self.outlasts_publishing = True, report.outlasts_publishing


def _spawn(launch: Launch, output: int) -> subprocess.Popen[bytes]:
    configuration, seat = launch.plan.configuration, launch.seat
    command = [sys.executable, "-P", "-u", "-m", DEVICE_MODULE, "--id", launch.id]
    own = dict(os.environ) | configuration.environment(seat.device, seat.lane)
    defaults = _FOR_BUILT_IN if launch.id == CONDITIONS_DEVICE or launch.spec.built_in else _FOR_USERS_CODE
    with as_stdin(json.dumps(msgspec.to_builtins(launch))) as launch_file:
        return subprocess.Popen(
            [*configuration.command_prefix(seat.device), *command],
            env=defaults | ({} if "OMP_WAIT_POLICY" in own else _SHORT_SPIN) | own,
            stdin=launch_file,
            stdout=output,
            stderr=output,
            pass_fds=launch.inherited_descriptors,
            process_group=0,  # Ctrl-C is for the driver alone
            preexec_fn=partial(die_with_parent, os.getpid()),
        )
