"""--resume: the directory in which a run keeps what its successor needs.

Each device that keeps state, such as a writer, appends the inputs that it has finished to a journal. The successor
feeds the journals to these devices again, and its sources skip as many timeframes. So nothing upstream is redone, and
no output format has to survive a kill. A writer of a series of files needs no data in its journal (series_record.py).
"""

import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from o2flow.errors import UserError, without_passwords
from o2flow.framework.conditions.objects import digest
from o2flow.framework.conditions.settings import USAGE_FILE
from o2flow.framework.conditions.usage import first_change, read_usage
from o2flow.framework.declaring import common_options as common
from o2flow.framework.declaring.specs import OptionValue, conditions_of
from o2flow.framework.planning.plan import Plan
from o2flow.framework.planning.recorded_settings import NOT_RECORDED, WITHOUT_EFFECT_ON_RESULTS
from o2flow.framework.processes.series_record import SERIES_SUFFIX, SeriesRecord
from o2flow.framework.processes.whole_files import claim_directory, write_whole
from o2flow.io.access import reading, writing
from o2flow.io.kinds import CHECKPOINT, is_own_file
from o2flow.io.names import for_log
from o2flow.io.timeframe_file import JOURNAL_SUFFIX, TimeframeFile
from o2flow.version import __version__

CHECKPOINT_VERSION = 2

_RELEASE = "o2flow's version"
_RELEASE_OF_VERSION_1 = "0.2.0 or older, which has kept no record of its conditions"


class Checkpoint:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.directory = Path(plan.configuration[common.CHECKPOINT_DIR])
        self._settings_file = self.directory / "checkpoint.json"

    def journal(self, device: str) -> Path:
        return self.directory / f"{device}{JOURNAL_SUFFIX}"

    def series(self, device: str) -> SeriesRecord:
        return SeriesRecord(self.directory / f"{device}{SERIES_SUFFIX}")

    def open(self) -> dict[str, int]:
        """In the driver, which then has the directory to itself. Returns how many timeframes each device has done."""
        if not claim_directory(self.directory):
            raise UserError(f"Another run is using {self.directory}: give this one a --checkpoint-dir")
        self._remove_temporaries()
        if not self.has_timeframes():
            self._empty()
        self._compare_or_store(self._settings_file, self._settings())
        done: dict[str, int] = {}
        for chain in self._plan.topology.chains():
            keepers = filter(self._plan.keeps_journal, chain)
            counts = [
                self.series(device).safe_timeframes(_whole_timeframes(self.journal(device))) for device in keepers
            ]
            done |= dict.fromkeys(chain, min(counts, default=0))
        self._check_conditions(done)
        return done

    def _check_conditions(self, done: Mapping[str, int]) -> None:
        usages, specs = read_usage(self.directory / USAGE_FILE, done), conditions_of(self._plan.topology.devices)
        if change := first_change(usages, self._plan.configuration.conditions, specs):
            raise UserError(f"Cannot resume: {change}. Put it back, or remove {self.directory} to start afresh.")

    def note_input(self, device: str, paths: Iterable[Path]) -> None:
        """In a device that reads files."""
        facts: dict[str, int] = {}
        for path in paths:
            with reading(path):
                status = path.stat()
            facts |= {f"the size of {path}": status.st_size, f"the modification time of {path}": status.st_mtime_ns}
        self._compare_or_store(self.directory / f"{device}.input.json", facts)

    def note_temporary(self, path: Path) -> None:
        """A batch system may kill the janitor along with the run, and leave this file to the successor."""
        with writing(self.directory):
            (self.directory / path.name).with_suffix(".partial-link").symlink_to(path)

    def has_timeframes(self) -> bool:
        has_closed_files = any(SeriesRecord(path).closed for path in self.directory.glob(f"*{SERIES_SUFFIX}"))
        journals = self.directory.glob(f"*{JOURNAL_SUFFIX}")
        return has_closed_files or any(_whole_timeframes(path, most=1) for path in journals)

    def remove(self) -> None:
        """Files that are not ours stay."""
        with suppress(OSError):
            self._empty()
            self.directory.rmdir()

    def _remove_temporaries(self) -> None:
        for link in self.directory.glob(".*.partial-link"):
            if link.is_symlink() and link.readlink().name == link.with_suffix(".partial").name:
                link.readlink().unlink(missing_ok=True)
                link.unlink()

    def _empty(self) -> None:
        self._remove_temporaries()
        for path in (*self.directory.glob("*.input.json"), self._settings_file):
            if path.exists() and is_own_file(path, CHECKPOINT):
                path.unlink()
        own_journals = [self.journal(device.name) for device in self._plan.topology.devices]
        for path in self.directory.glob(f"*{JOURNAL_SUFFIX}"):
            if path in own_journals or not _whole_timeframes(path, most=1):
                path.unlink()
        for name in (USAGE_FILE, *(f"{device.name}{SERIES_SUFFIX}" for device in self._plan.topology.devices)):
            (self.directory / name).unlink(missing_ok=True)

    def _settings(self) -> dict[str, Any]:
        declared = self._plan.declared or self._plan
        configuration, devices = declared.configuration, declared.topology.devices
        return {
            _RELEASE: __version__,
            "the list of devices": sorted(device.name for device in devices),
            **{f"the list of {d.name}'s inputs": [spec.data_type for spec in d.inputs] for d in devices},
            **{
                f"{device.name}'s --{name}": _without_secrets(value)
                for device in devices
                for name, value in configuration.device_options[device.name].items()
                if name not in WITHOUT_EFFECT_ON_RESULTS | NOT_RECORDED
            },
            **configuration.key_values,
            **{f"the run's {name}": value for name, value in asdict(configuration.clock).items()},
            **{
                f"--{option.name}": configuration[option]
                for option in (common.DISABLE_MC, common.CONDITION_NOT_AFTER, common.CONDITION_NOT_BEFORE)
            },
            "the source of conditions": for_log(configuration.conditions.backend),
            "--condition-remap": {path: for_log(url) for path, url in configuration.conditions.remapped.items()},
        }

    def _compare_or_store(self, path: Path, facts: Mapping[str, Any]) -> None:
        if path.exists():
            self._compare(path, facts)
        else:
            write_whole(path, json.dumps({"version": CHECKPOINT_VERSION, "facts": facts}, indent=1), CHECKPOINT)

    def _compare(self, path: Path, facts: Mapping[str, Any]) -> None:
        advice = f"Repeat the earlier command, or remove {self.directory} to start afresh."
        try:
            stored = json.loads(path.read_bytes())
            if stored["version"] not in (1, CHECKPOINT_VERSION):
                raise UserError(f"Cannot resume: {path} has version {stored['version']}, not {CHECKPOINT_VERSION}")
            earlier = ({_RELEASE: _RELEASE_OF_VERSION_1} if stored["version"] == 1 else {}) | dict(stored["facts"])
        except (OSError, ValueError, TypeError, KeyError):
            raise UserError(f"Cannot resume: {path} is damaged. Remove {self.directory} to start afresh.") from None
        for name in {**earlier, **facts}:
            if earlier.get(name) != facts.get(name):
                if name == _RELEASE:
                    advice = (
                        f"Finish the run with that version, or remove {self.directory} to start afresh. "
                        f"o2flow-timeframe-reader-workflow reads the finished timeframes from its *{JOURNAL_SUFFIX}."
                    )
                raise UserError(
                    f"Cannot resume: {name} was {earlier.get(name)}, and is now {facts.get(name)}. {advice}"
                )


def _without_secrets(value: OptionValue) -> OptionValue:
    """A URL's query may hold a token, and yet say which file is meant."""
    if not isinstance(value, str):
        return value
    shown, meant = for_log(value), without_passwords(value)
    return shown if shown == meant else f"{shown} (with the checksum {digest(os.fsencode(meant))[:16]})"


def _whole_timeframes(journal: Path, most: int | None = None) -> int:
    """A kill, or a machine that goes down, may leave anything at the end."""
    if not journal.exists() or not journal.stat().st_size:
        return 0
    with TimeframeFile(journal, may_be_cut=True) as file:
        entries = range(len(file))[:most]
        for entry in entries:
            try:
                file.read(entry)
            except UserError:
                return entry
        return len(entries)
