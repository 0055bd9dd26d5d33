"""ctf-writer: stores the CTFDATA messages in a series of CTF files, each of which appears when it is closed."""

import socket
import time
from dataclasses import dataclass, field
from pathlib import Path

import xxhash

from o2flow.ctf.file_writer import CtfTimeframe, CtfWriter, file_name, stored_bytes
from o2flow.ctf.its import ITS
from o2flow.ctf.tpc import TPC
from o2flow.devices.common.inputs import naming_timeframe
from o2flow.devices.ctf.disks import Disks, folder_of
from o2flow.devices.ctf.messages import share_in
from o2flow.devices.ctf.meta_file import META_SUFFIX, md5_of, meta_text
from o2flow.errors import UserError
from o2flow.framework.device import Arrays, Context, SeriesWriter
from o2flow.framework.log import log
from o2flow.io.outputs import TakenNameError, check_free
from o2flow.messages.headers import Timing

_ADVICE = "Choose another folder. If the input repeats its timeframes, give its reader --local-tf-counter"


@dataclass
class _OpenFile:
    final: Path
    temporary: Path
    writer: CtfWriter
    detectors: list[str]
    timings: list[Timing] = field(default_factory=list)
    size: int = 0  # of its timeframes
    last_timeslice: int = 0


class CtfSeriesWriter(SeriesWriter):
    def __init__(self, context: Context) -> None:
        self._context, options = context, context.options
        self._least, self._most_timeframes = options["min-file-size"], options["max-ctf-per-file"]
        self._most = options["max-file-size"] if options["max-file-size"] > self._least else None
        folder = folder_of(options, "output-dir") if options["output-type"] == "ctf" else None
        self._disks = Disks(context, folder) if folder else None
        self._meta_folder = folder_of(options, "meta-output-dir") if folder else None
        self._series, self._host = context.file_series(), socket.gethostname().partition(".")[0]
        self._open: _OpenFile | None = None
        self._files = self._stored = self._left_out = 0
        self._cpu_start, self._real_seconds = time.process_time(), 0.0
        if not self._least and (self._most or self._most_timeframes > 1):
            log.warning("Each timeframe gets a file of its own, since --min-file-size is 0")
        elif options["max-file-size"] and not self._most:
            log.warning("--max-file-size closes no file, since it is not above --min-file-size")
        if options["md5-for-meta"] and not self._meta_folder:
            log.warning("--md5-for-meta has no effect without --meta-output-dir")

    def process(self, timing: Timing, inputs: Arrays) -> Arrays:
        number, start = self._context.timeslice, time.perf_counter()
        if number < self._series.done_timeslices:
            return {}
        with naming_timeframe(timing):
            if not inputs:  # Only behind a wildcard can the pipe's check have missed this.
                raise UserError("it has neither ITS/CTFDATA nor TPC/CTFDATA, so the pipe lacks an entropy encoder")
            shares = {layout.detector: share_in(inputs, layout, f"{layout.detector}_") for layout in (ITS, TPC)}
        timeframe = CtfTimeframe(timing, [share for share in shares.values() if share])
        sizes = {name: stored_bytes(share) for name, share in shares.items() if share}
        size, interval = sum(sizes.values()), self._context.options["report-data-size-interval"]
        if interval > 0 and not timing.tf_counter % interval:
            each = "".join(f" {name}:{f'{sizes[name]:,}' if name in sizes else 'N/A'}" for name in shares)
            log.info("CTF %d size report:%s - Total:%s", timing.tf_counter, each, f"{size:,}")
        header = (
            f"Run:{timing.run_number:07} TF:{timing.tf_counter} Orbit:{timing.first_orbit:08} "
            f"CreationTime:{timing.creation} Detectors: {','.join(sizes)}"
        )
        if not self._disks or self._is_rejected(number, timing):
            self._left_out += 1
            log.info("TF#%d {%s} CTF writing is disabled, size was %d bytes", number, header, size)
            return {}
        file = self._file_for(timeframe, size, self._disks)
        file.writer.write(timeframe)
        file.timings.append(timing)
        file.size, file.last_timeslice = file.size + size, number
        seconds = time.perf_counter() - start
        log.info("TF#%d: wrote CTF{%s} of size %d to %s in %.3f s", number, header, size, file.final, seconds)
        if file.size >= self._least or len(file.timings) == self._most_timeframes:
            self._close()
        self._real_seconds += time.perf_counter() - start
        return {}

    def finish(self) -> None:
        self._close()
        totals = time.process_time() - self._cpu_start, self._real_seconds, self._stored + self._left_out
        log.info("CTF writing total timing: Cpu: %.3e Real: %.3e s in %d slots", *totals)
        left_out = f", and left out {self._left_out} as asked" if self._left_out else ""
        log.info("Wrote %d timeframes into %d CTF files%s", self._stored, self._files, left_out)

    def _is_rejected(self, number: int, timing: Timing) -> bool:
        """The draw depends on the timeframe alone, so that a run can be repeated."""
        if (rule := self._context.options["ctf-rejection"]) < 0:
            return bool(number % rule)
        return bool(xxhash.xxh3_64_intdigest(repr(tuple(timing)).encode()) % 100 < rule)

    def _file_for(self, timeframe: CtfTimeframe, size: int, disks: Disks) -> _OpenFile:
        if file := self._open:
            if timeframe.timing.run_number != file.timings[0].run_number:
                log.info("Run %d begins a new file", timeframe.timing.run_number)
                self._close()
            elif not file.writer.takes(timeframe):
                log.info("A new file begins, since the detectors or the way in which they are stored have changed")
                self._close()
            elif self._most and file.size + size > self._most:
                self._close()
        folder = self._open.final.parent if self._open else disks.choose_folder()
        if lack := disks.await_space(folder):
            self._close()
            raise UserError(f"cannot write timeframe {timeframe.timing.tf_counter}: {lack}")
        if not self._open:
            final = folder / file_name(timeframe.timing, self._host)
            try:
                temporary = self._series.begin(final)
                if self._meta_folder:
                    check_free(self._meta_folder / (final.name + META_SUFFIX))
            except TakenNameError as error:
                raise UserError(f"{error}. {_ADVICE}") from None
            self._open = _OpenFile(final, temporary, CtfWriter(temporary, self._context.provenance()), timeframe.names)
        return self._open

    def _close(self) -> None:
        file, self._open = self._open, None
        if not file or not self._disks:
            return
        file.writer.close()
        size, companions = file.temporary.stat().st_size, {}
        if self._meta_folder:
            wants_md5 = self._context.options["md5-for-meta"]
            md5 = md5_of(file.temporary, lambda: self._context.pause(0)) if wants_md5 else None
            text = meta_text(file.final, size, file.timings, file.detectors, not self._disks.is_on_second, md5)
            companions[self._meta_folder / (file.final.name + META_SUFFIX)] = text
        self._series.close(file.last_timeslice, companions)
        self._files, self._stored = self._files + 1, self._stored + len(file.timings)
        log.info("Closed %s, with %d timeframes in %d bytes", file.final, len(file.timings), size)
