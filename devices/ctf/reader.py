"""ctf-reader: one timeframe for each entry of the CTF files, with the chosen detectors' columns still encoded."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from o2flow.ctf.blocks import Refusal
from o2flow.ctf.file import CtfFile
from o2flow.ctf.its import ITS
from o2flow.ctf.tpc import TPC
from o2flow.devices.ctf.copies import Copy, CopyCommand, FetchError
from o2flow.devices.ctf.messages import messages_of
from o2flow.devices.ctf.selection import Selection
from o2flow.errors import UserError
from o2flow.framework.device import Arrays, Context, Drop, Source, Timeframes
from o2flow.framework.log import log
from o2flow.framework.planning.run_clock import ORBIT_US, RunClock
from o2flow.framework.runtime.replay import BYTES_READ, paced
from o2flow.io.input_lists import Inputs
from o2flow.messages.headers import Timing

_IDS = re.compile(r"(\d{1,18})(?:\s*-\s*(\d{1,18}))?", re.ASCII)


class _Entry(NamedTuple):
    file: CtfFile
    number: int
    share_read: float  # of the whole input, if all files are like this one


class _Shelf:
    """Holds the file that is being read and the next few, so that copies run ahead, and a short loop reuses them."""

    def __init__(self, context: Context, command: CopyCommand) -> None:
        self._context, self._command = context, command
        self._copies: dict[str, Copy] = {}
        self._files: dict[str, CtfFile] = {}

    def keep_only(self, names: list[str]) -> None:
        for name in self._files.keys() - names:
            self._files.pop(name).close()
        for name in self._copies.keys() - names:
            self._copies.pop(name).remove()
        for name in names:
            if name not in self._copies and self._command.takes(name):
                self._copies[name] = Copy(self._command, name)

    def open(self, name: str) -> CtfFile | None:
        """None if the run drains first."""
        if name not in self._files:
            copy = None
            if name in self._copies and not (copy := self._copies[name].wait(self._context)):
                return None
            file = self._files[name] = CtfFile(name, copy)
            log.info("%s has %d timeframes", file.name, len(file))
            if file.coverage == "incomplete":
                log.warning("%s is read unchecked, since it lacks the checksums of some timeframes", file.name)
        return self._files[name]


class CtfReader(Source):
    def __init__(self, context: Context) -> None:
        self._context, self._options = context, context.options
        if not self._options["ctf-input"]:
            raise UserError("--ctf-input is required: a comma list of CTF files, directories, URLs and text lists")
        self._ids = _parse_ids(self._options["select-ctf-ids"])
        command = CopyCommand(self._options)
        inputs = Inputs([self._options["ctf-input"]], self._options["ctf-file-regex"], command.takes)
        self._names, self._shelf = inputs.names, _Shelf(context, command)
        for warning in inputs.warnings:
            log.warning("%s", warning)
        bindings = {spec.binding for spec in context.spec.outputs}
        self._layouts = [layout for layout in (ITS, TPC) if f"{layout.detector}_words" in bindings]
        self._skipped_detectors: set[str] = set()
        self._selection, self._failed_copies = Selection(context), set[str]()
        context.note_input(*inputs.local_files, *self._selection.files)
        if command.is_given and not any(map(command.takes, self._names)):
            log.warning("--copy-cmd has no effect, since --remote-regex matches no input")
        if self._options["remote-regex"] and not command.is_given:
            log.warning("--remote-regex has no effect without --copy-cmd: all inputs are opened where they are")
        if replace(context.clock, orbits_per_timeframe=RunClock.orbits_per_timeframe) != RunClock():
            log.warning("The HBFUtils keys have no effect on a CTF that stores its run, orbit and time")

    def timeframes(self) -> Timeframes:
        return self.timeframes_from(0)

    def timeframes_from(self, first: int) -> Timeframes:
        most = self._options["max-tf"]
        entries = itertools.islice(self._all_passes(), first, most if most > 0 else None)  # to O2, 0 is all too
        for count, entry in enumerate(paced(self._context, entries), first):
            if isinstance(entry, Drop):
                yield Timing(count), entry
            else:
                self._context.note_progress(max(entry.share_read, (count + 1) / most if most > 0 else 0))
                yield self._read(count, entry.file, entry.number)

    def finish(self) -> None:
        self._shelf.keep_only([])
        self._selection.report()

    def _all_passes(self) -> Iterator[_Entry | Drop]:
        for number in itertools.count():
            is_last, has_entries = number == self._options["loop"], False
            for entry in self._one_pass(number, is_last):
                has_entries |= isinstance(entry, _Entry)
                yield entry
            if is_last or not has_entries or self._context.is_draining:
                return

    def _one_pass(self, passes_before: int, is_last: bool) -> Iterator[_Entry | Drop]:
        """A file that cannot be opened is one drop, and its timeframes get no ids."""
        names, next_id, has_dropped = self._names, 0, False
        last_id = max(ids[-1] for ids in self._ids) if self._ids else None
        ahead, most_per_file = min(self._options["max-cached-files"], len(names)), self._options["max-tf-per-file"]
        for position, name in enumerate(names):
            self._context.pause(0)  # Passing over many files of which nothing is selected is no stall.
            if self._context.is_draining:
                return
            window = names[position : position + ahead]
            self._shelf.keep_only(window if is_last else window + names[: ahead - len(window)])
            try:
                if (file := self._shelf.open(name)) is None:
                    return
            except UserError as error:
                has_dropped = True
                yield self._drop_file(name, error)
                continue
            numbers = range(len(file))[: most_per_file if most_per_file > 0 else None]
            passes = self._options["loop"] + 1
            for number in numbers:
                if (not self._ids or any(next_id in ids for ids in self._ids)) and self._is_selected(file, number):
                    share = (position + (number + 1) / len(numbers)) / len(names)
                    yield _Entry(file, number, (passes_before + share) / passes if passes else 0)
                if next_id == last_id:
                    return
                next_id += 1
        if self._ids and min(ids[0] for ids in self._ids) >= next_id and not has_dropped:
            raise UserError(f"--select-ctf-ids selects nothing, since the input has only {next_id} timeframes")
        if last_id is not None:
            log.warning("--select-ctf-ids goes up to %d, but the input has only %d timeframes", last_id, next_id)

    def _is_selected(self, file: CtfFile, entry: int) -> bool:
        if not self._selection.skips:
            return True
        try:
            timing = self._timing(file, entry)
        except UserError:
            return True  # so that the damage is reported when it is read
        if not (is_kept := self._selection.keeps(file, timing)):
            log.info("Skipping %s, at orbit %d, by the selection", file.place_of(entry), timing.first_orbit)
        return is_kept

    def _timing(self, file: CtfFile, entry: int) -> Timing:
        timing, start = file.timing(entry), self._options["impose-run-start-timstamp"]
        return timing._replace(creation=start + int(timing.first_orbit * ORBIT_US / 1000)) if start else timing

    def _read(self, count: int, file: CtfFile, entry: int) -> tuple[Timing, Arrays | Drop]:
        try:
            stored = file.detectors(entry)
        except UserError as error:
            return Timing(count), self._drop(error)
        self._note_skipped(stored)
        present = [layout for layout in self._layouts if layout.detector in stored]
        missing = [layout for layout in self._layouts if layout.detector not in stored]
        if missing and not self._options["allow-missing-detectors"]:
            raise UserError(
                f"{file.place_of(entry)} has no {' and no '.join(layout.detector for layout in missing)} data; "
                f"it has {', '.join(stored) or 'none'}. Choose with --onlyDet, or give --allow-missing-detectors"
            )
        timing = Timing(count)
        try:
            timing = self._timing(file, entry)
            if self._options["local-tf-counter"] or not file.has_counters:
                timing = timing._replace(tf_counter=count % 2**32)
            shares = file.read(present, entry, self._context.output_memory)
        except UserError as error:
            return timing, self._drop(error)
        nbytes = sum(each.words.nbytes for each in shares)
        self._context.note_counts({BYTES_READ: nbytes})
        log.info(
            "Read CTF %d, %s: run %d, orbit %d, %d bytes%s",
            *(count, file.place_of(entry), timing.run_number, timing.first_orbit),
            nbytes,
            "".join(f", no {layout.detector} data" for layout in missing),
        )
        outputs = self._selection.outputs(file, timing)
        for layout, share in itertools.zip_longest(present + missing, shares):
            outputs |= messages_of(share, f"{layout.detector}_")
        return timing, outputs

    def _drop_file(self, name: str, error: UserError) -> Drop:
        threshold, remark = self._options["fetch-failure-threshold"], "; the whole file is skipped"
        if threshold is None or not isinstance(error, FetchError):
            return self._drop(error, remark)
        self._failed_copies.add(name)
        failed, files = len(self._failed_copies), len(self._names)
        if threshold and (failed > -threshold if threshold < 0 else failed / files > threshold):
            raise UserError(
                f"{failed} of {files} files could not be fetched, which is over --fetch-failure-threshold "
                f"{threshold:g}. The last: {error}"
            )
        return Drop(f"{error}{remark}")

    def _drop(self, error: UserError, remark: str = "") -> Drop:
        if not self._options["skip-damaged-tf"] or isinstance(error, Refusal):
            raise error
        return Drop(f"{error}{remark}")

    def _note_skipped(self, stored: list[str]) -> None:
        known = {layout.detector for layout in self._layouts} | self._skipped_detectors
        if skipped := [name for name in stored if name not in known]:
            self._skipped_detectors.update(skipped)
            log.info("The data of these detectors is skipped: %s", ", ".join(skipped))


def _parse_ids(text: str | None) -> list[range]:
    ids = []
    for item in filter(None, map(str.strip, (text or "").split(","))):
        if not (found := _IDS.fullmatch(item)) or not (span := range(int(found[1]), int(found[2] or found[1]) + 1)):
            raise UserError(f"--select-ctf-ids takes numbers and rising ranges, such as 0,4-7, not '{item}'")
        ids.append(span)
    return ids
