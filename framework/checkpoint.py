"""--resume: the directory in which a run keeps what its successor needs.

Each device that keeps state, such as a writer, appends the inputs that it has finished to a journal. The successor
feeds the journals to these devices again, and its sources skip as many timeframes. So nothing upstream is redone, and
no output format has to survive a kill.
"""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from o2flow.errors import UserError
from o2flow.files.access import writing
from o2flow.framework import common_options as common
from o2flow.framework.plan import Plan
from o2flow.framework.recorded_settings import WITHOUT_EFFECT_ON_RESULTS
from o2flow.framework.timeframe_file import SUFFIX, TimeframeFile
from o2flow.framework.whole_files import claim_directory, write_whole

CHECKPOINT_VERSION = 1

_INPUTS_OF = "the list of {}'s inputs"


class Checkpoint:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.directory = Path(plan.configuration[common.CHECKPOINT_DIR])
        self._settings_file = self.directory / "checkpoint.json"

    def journal(self, device: str) -> Path:
        return self.directory / f"{device}.journal{SUFFIX}"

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
            counts = [_whole_timeframes(self.journal(device)) for device in chain if self._plan.keeps_journal(device)]
            done |= dict.fromkeys(chain, min(counts, default=0))
        return done

    def note_input(self, device: str, paths: Iterable[Path]) -> None:
        """In a source."""
        facts: dict[str, int] = {}
        for path in paths:
            status = path.stat()
            facts |= {f"the size of {path}": status.st_size, f"the modification time of {path}": status.st_mtime_ns}
        self._compare_or_store(self.directory / f"{device}.input.json", facts)

    def note_temporary(self, path: Path) -> None:
        """A batch system may kill the janitor along with the run, and leave this file to the successor."""
        with writing(self.directory):
            (self.directory / path.name).with_suffix(".partial-link").symlink_to(path)

    def has_timeframes(self) -> bool:
        return any(_whole_timeframes(path, most=1) for path in self.directory.glob(f"*.journal{SUFFIX}"))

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
        for pattern in (f"*.journal{SUFFIX}", "*.input.json", self._settings_file.name):
            for path in self.directory.glob(pattern):
                path.unlink()

    def _settings(self) -> dict[str, Any]:
        configuration, devices = self._plan.configuration, self._plan.topology.devices
        return {
            "the list of devices": sorted(device.name for device in devices),
            **{_INPUTS_OF.format(d.name): [spec.data_type for spec in d.inputs] for d in devices},
            **{
                f"{device.name}'s --{name}": value
                for device in devices
                for name, value in configuration.device_options[device.name].items()
                if name not in WITHOUT_EFFECT_ON_RESULTS
            },
            **configuration.key_values,
            **{f"the run's {name}": value for name, value in asdict(configuration.clock).items()},
            **{
                f"--{option.name}": configuration[option]
                for option in (common.DISABLE_MC, common.CONDITION_NOT_AFTER, common.CONDITION_NOT_BEFORE)
            },
            "the source of conditions": configuration.conditions.backend,
            "--condition-remap": configuration.conditions.remapped,
        }

    def _compare_or_store(self, path: Path, facts: Mapping[str, Any]) -> None:
        if not path.exists() or self._compare(path, facts) != facts:
            write_whole(path, json.dumps({"version": CHECKPOINT_VERSION, "facts": facts}, indent=1))

    def _compare(self, path: Path, facts: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the stored facts, if this run may go on from them."""
        advice = f"Repeat the earlier command, or remove {self.directory} to start afresh."
        try:
            stored = json.loads(path.read_bytes())
            if stored["version"] != CHECKPOINT_VERSION:
                raise UserError(f"Cannot resume: {path} has version {stored['version']}, not {CHECKPOINT_VERSION}")
            earlier = dict(stored["facts"])
        except (OSError, ValueError, TypeError, KeyError):
            raise UserError(f"Cannot resume: {path} is damaged. Remove {self.directory} to start afresh.") from None
        for name in {**earlier, **facts}:
            if earlier.get(name) != facts.get(name) and not self._has_gained_optional_inputs(name, earlier.get(name)):
                raise UserError(
                    f"Cannot resume: {name} was {earlier.get(name)}, and is now {facts.get(name)}. {advice}"
                )
        return earlier

    def _has_gained_optional_inputs(self, fact: str, earlier: Any) -> bool:
        """A later release may have given a device some. It does without them for the timeframes in its journal."""
        return isinstance(earlier, list) and any(
            [spec.data_type for spec in device.inputs if not spec.optional or spec.data_type in earlier] == earlier
            for device in self._plan.topology.devices
            if fact == _INPUTS_OF.format(device.name)
        )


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
