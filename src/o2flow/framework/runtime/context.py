"""What the framework does for the code of a device. framework/device.py describes it."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from o2flow.framework.declaring.common_options import DISABLE_MC, RESUME, SHM_SEGMENT_SIZE
from o2flow.framework.log import log
from o2flow.framework.planning.recorded_settings import provenance_of
from o2flow.framework.processes.board import NONE, Phase, State
from o2flow.framework.processes.checkpoint import Checkpoint
from o2flow.framework.processes.launch import Launch
from o2flow.framework.processes.overview import Overview, make_overview
from o2flow.framework.processes.reports import Reads, send_report
from o2flow.framework.runtime.file_series import OpenFileSeries
from o2flow.framework.runtime.mailbox import Mailbox
from o2flow.framework.runtime.sender import Sender
from o2flow.framework.runtime.staging import stage_output
from o2flow.io.kinds import DEVICE_OUTPUT
from o2flow.io.provenance import Provenance
from o2flow.messages.arrays import Array

_QUIET_NETWORK_SECONDS = 2
_PATHS_PER_REPORT = 500  # a line has a limit


class DeviceContext:
    def __init__(self, launch: Launch, mailbox: Mailbox, sender: Sender) -> None:
        self._launch, self._mailbox, self._sender = launch, mailbox, sender
        self._has_named_wait = False
        configuration = launch.plan.configuration
        self.spec = launch.spec
        self.consumers = tuple(map(launch.plan.topology.device, launch.plan.topology.consumers(launch.seat.device)))
        self.options: Mapping[str, Any] = configuration.device_options[launch.seat.device]
        self.key_values: Mapping[str, str] = configuration.key_values
        self.clock = configuration.clock
        self.use_mc = not configuration[DISABLE_MC]
        self.lane, self.lanes = launch.seat.lane, launch.seat.lanes
        self.shm_limit: int = configuration[SHM_SEGMENT_SIZE]
        self.keeps_checkpoint: bool = configuration[RESUME]
        self.may_overlap = launch.plan.may_overlap(launch.seat.device)
        self.why_dropped: str | None = None

    @property
    def is_draining(self) -> bool:
        return self._mailbox.board.phase == Phase.DRAINING

    @property
    def timeslice(self) -> int:
        return int(self._mailbox.row.timeslice)

    def is_consumed(self, binding: str) -> bool:
        return binding in self._sender.routes.consumed

    def file_series(self) -> OpenFileSeries:
        return OpenFileSeries(self._launch, self._mailbox.row)

    def stage_output(self, path: Path, kind: str = DEVICE_OUTPUT) -> Path:
        temporary = stage_output(self._launch.report_pipe, path, kind)
        if self.keeps_checkpoint:
            Checkpoint(self._launch.plan).note_temporary(temporary)
        return temporary

    def output_memory(self, nbytes: int) -> Array:
        with self._mailbox.row.off_the_clock():
            return self._sender.claim_memory(self._mailbox.row.timeslice, nbytes)

    def note_stage_times(self, milliseconds: Mapping[str, float]) -> None:
        self._mailbox.row.add_stage_times(milliseconds)

    def note_counts(self, numbers: Mapping[str, int]) -> None:
        self._mailbox.row.add_counts(numbers)

    def note_progress(self, share_read: float) -> None:
        self._mailbox.row.share_read = share_read

    def overview(self) -> Overview:
        return make_overview(self._launch.plan, self._mailbox.board)

    def provenance(self) -> Provenance:
        why_cut = self._mailbox.board.why_cut(self._launch.plan.topology.sources_of(self.spec.name))
        return replace(provenance_of(self._launch.plan), cut=why_cut)

    def note_cut(self, why_cut: str) -> None:
        self._mailbox.row.why_cut = why_cut.encode()

    def note_confirmed(self, timeframes: int) -> None:
        self._mailbox.row.confirmed = timeframes

    def note_input(self, *paths: Path) -> None:
        for first in range(0, len(paths), _PATHS_PER_REPORT):
            send_report(self._launch.report_pipe, Reads(list(map(str, paths[first : first + _PATHS_PER_REPORT]))))
        if self.keeps_checkpoint:
            Checkpoint(self._launch.plan).note_input(self._launch.id, paths)

    def pause(self, seconds: float) -> None:
        self._mailbox.row.beat += 1
        with self._mailbox.row.off_the_clock():
            self._mailbox.serve_until(lambda: self.is_draining, State.PAUSING, seconds)

    def wait_for_network(self, poll: Callable[[], object], what: str) -> None:
        row, start = self._mailbox.row, time.monotonic()
        earlier_state = row.state
        with row.off_the_clock():
            while not poll():
                row.awaited, row.state = NONE, State.WAITING_FOR_NETWORK
                row.beat += 1
                self._mailbox.handle_arrived()
                if not self._has_named_wait and time.monotonic() - start > _QUIET_NETWORK_SECONDS:
                    self._has_named_wait = True
                    log.info("Waiting for %s", what)
        row.state = earlier_state
