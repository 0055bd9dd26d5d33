"""Which timeframes --ir-frames-files or --run-time-span-file selects."""

from pathlib import Path

import numpy as np

from o2flow.ctf.file import CtfFile
from o2flow.ctf.selections import IR_FRAME, Frames, IrFrames, read_ir_frames, read_time_spans
from o2flow.devices.ctf.specs import RUN_RECORD
from o2flow.errors import UserError
from o2flow.framework.device import Context
from o2flow.framework.log import log
from o2flow.framework.planning.run_clock import ORBIT_US
from o2flow.io.conditions.run_record import parse_run_record
from o2flow.its.frames import BC_PER_ORBIT
from o2flow.messages.headers import NO_TIME, Timing

_LENGTH_KEY = "HBFUtils.nHBFPerTF"


class Selection:
    def __init__(self, context: Context) -> None:
        self._context, options = context, context.options
        frames_file, spans_file = options["ir-frames-files"], options["run-time-span-file"]
        if frames_file and spans_file:
            raise UserError("--ir-frames-files and --run-time-span-file cannot be combined")
        self.files = [Path(name) for name in (frames_file, spans_file) if name]
        self._frames = read_ir_frames(Path(frames_file)) if frames_file else None
        self._spans = read_time_spans(Path(spans_file)) if spans_file else None
        self.skips = bool(spans_file or (frames_file and options["skip-skimmed-out-tf"]))
        self._inverts = options["invert-irframe-selection"]
        self._frames_of_runs: dict[int, IrFrames | None] = {}
        self._lengths: dict[int, int] = {}  # in orbits, by run
        self.seen = self.skipped = 0
        if self._spans and self._spans.skipped_lines:
            log.info("The spans of %s begin after line %d", spans_file, self._spans.skipped_lines[-1])
        if frames_file and not self.skips:
            log.warning("Without --skip-skimmed-out-tf, --ir-frames-files only sends the frames as CTF/SELIRFRAMES")
        for name in ("skip-skimmed-out-tf", "invert-irframe-selection"):
            if options[name] and not self.files:
                log.warning("--%s has no effect without --ir-frames-files or --run-time-span-file", name)

    def keeps(self, file: CtfFile, timing: Timing) -> bool:
        frames = self._frames_in(file, timing)
        is_kept = frames is None or bool(len(frames)) != self._inverts
        self.seen, self.skipped = self.seen + 1, self.skipped + (not is_kept)
        return is_kept

    def outputs(self, file: CtfFile, timing: Timing) -> dict[str, Frames]:
        if not self.files:
            return {}
        frames = self._frames_in(file, timing)
        return {"selected_frames": np.zeros(0, IR_FRAME) if frames is None else frames}

    def report(self) -> None:
        if self.skips:
            say = log.warning if self.skipped == self.seen else log.info
            say("%s leaves out %d of %d timeframes", self.files[0], self.skipped, self.seen)

    def _frames_in(self, file: CtfFile, timing: Timing) -> Frames | None:
        """None if the selection says nothing of its run."""
        run = timing.run_number
        if run not in self._frames_of_runs:
            self._frames_of_runs[run] = self._frames_of_spans(timing) if self._spans else self._frames
        if (frames := self._frames_of_runs[run]) is None:
            return None
        if run not in self._lengths:
            self._lengths[run] = self._length(file, timing)
        return frames.within(timing.first_orbit, self._lengths[run])

    def _frames_of_spans(self, timing: Timing) -> IrFrames | None:
        assert self._spans
        if not (spans := self._spans.by_run.get(timing.run_number)):
            log.warning("%s has no span for run %d, so all its timeframes are read", self.files[0], timing.run_number)
            return None
        orbits = np.array(spans, np.int64)
        if self._spans.are_times:
            orbits = np.floor((1000 * orbits - self._orbit_reset(timing)) / ORBIT_US).astype(np.int64)
        return IrFrames(orbits[:, 0] * BC_PER_ORBIT, (orbits[:, 1] + 1) * BC_PER_ORBIT - 1)

    def _orbit_reset(self, timing: Timing) -> int:
        """In microseconds since 1970."""
        if (reset := self._context.orbit_reset(timing)) is not None:
            return reset
        if timing.creation == NO_TIME:
            raise UserError(f"{self.files[0]} has times, but neither the CTF nor the conditions give the run's time")
        log.warning("The conditions have no fitting orbit reset, so the spans are placed by the CTF's creation time")
        return 1000 * timing.creation - round(timing.first_orbit * ORBIT_US)

    def _length(self, file: CtfFile, timing: Timing) -> int:
        context, run = self._context, timing.run_number
        if _LENGTH_KEY in context.key_values:
            return context.clock.orbits_per_timeframe
        if length := file.orbits_per_timeframe(run):
            return length
        if (content := context.condition(RUN_RECORD.binding, timing)) and (
            found := parse_run_record(content)
        ).run == run:
            return found.orbits_per_timeframe
        log.warning(
            "Neither %s nor %s tells how long a timeframe of run %d is, so %d orbits are taken. The key %s sets it",
            *(file.name, RUN_RECORD.path, run, context.clock.orbits_per_timeframe, _LENGTH_KEY),
        )
        return context.clock.orbits_per_timeframe
