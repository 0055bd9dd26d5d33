"""The farm's output directory. A task is finished when its folder lies in tasks/, which takes one rename."""

import glob
import hashlib
import json
import os
import re
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec

from o2flow.errors import UserError
from o2flow.framework.conditions.usage import Usage
from o2flow.framework.log import log
from o2flow.framework.planning.recorded_settings import first_difference
from o2flow.framework.processes.janitor import remove
from o2flow.framework.processes.whole_files import claim_directory, write_whole
from o2flow.io.access import writing
from o2flow.io.provenance import Provenance
from o2flow.ops.farm.attempt import Attempt
from o2flow.ops.farm.inputs import InputFile
from o2flow.ops.farm.manifest import MANIFEST_FILE, check_manifest
from o2flow.ops.farm.records import LOG_FILE, RECORD_FILE, RECORD_VERSION, Failure, InputRecord, TaskRecord
from o2flow.version import __version__

_TASKS, _FAILED, _OUTDATED, _RUNNING = "tasks", "failed", "outdated", ".running"
_NAME_CHARACTERS = 80

Group = Sequence[InputFile]


class OutputDirectory:
    def __init__(self, path: Path, provenance: Provenance) -> None:
        self.path, self._provenance = path.absolute(), provenance
        self.output_names: set[str] = set()  # of all that earlier runs may have merged
        self.conditions: dict[str, list[Usage]] = {}  # by the task's folder
        if not claim_directory(self.path):
            raise UserError(f"another farm is using {path}")
        with writing(path):
            if (self.path / MANIFEST_FILE).exists():
                self.output_names = check_manifest(self.path / MANIFEST_FILE)
            elif any(self.path.iterdir()) and not any(self.path.glob(f"{_TASKS}/*/{RECORD_FILE}")):
                raise UserError(f"{path} is not empty, and no farm has written it: give another --output-dir")

    def check_inputs(self, files: Sequence[InputFile]) -> None:
        """The farm moves, replaces and removes what lies in its directory."""
        inside = os.path.realpath(self.path) + os.sep
        for file in files:
            if file.size is not None and os.path.realpath(file.name).startswith(inside):
                raise UserError(f"{file} is an input, and lies in the output directory: give another --output-dir")

    def finished_tasks(
        self, files: Sequence[InputFile], changed_conditions: Callable[[Iterable[Usage]], str | None]
    ) -> list[TaskRecord]:
        """Those of earlier runs that still hold. The others are moved aside, so that no file is there twice."""
        records = {folder: self._read_record(folder) for folder in sorted(self.path.glob(f"{_TASKS}/*/"))}
        open_files, listed = {file.id: file for file in files}, {file.id for file in files}
        finished, outdated, unrelated = [], {}, 0
        for folder, record in records.items():
            self.output_names |= set(record.outputs if record else ())
            if record and listed.isdisjoint(each.id for each in record.inputs):
                unrelated += 1
            elif not record:
                outdated[folder] = "its record is damaged"
            elif reason := _why_outdated(folder, record, open_files):
                outdated[folder] = reason
            else:
                finished.append(record)
                for each in record.inputs:
                    del open_files[each.id]
        self._refuse_other_settings(changed_conditions(self.usages_of(finished)))
        for folder, reason in outdated.items():
            aside = self._move(folder, Path(_OUTDATED, f"{folder.name}.{uuid.uuid4().hex[:6]}"))
            log.warning("A task is redone, since %s. Its old folder is now %s.", reason, aside)
        if unrelated:
            log.warning(
                "%d tasks of files outside this list stay in %s, and are not counted.", unrelated, self.path / _TASKS
            )
        return finished

    def usages_of(self, tasks: Iterable[TaskRecord]) -> list[Usage]:
        return [usage for task in tasks for usage in self.conditions[task.folder]]

    def move_aside(self, *files: Path) -> Path:
        """Returns their new folder."""
        folder = Path(_OUTDATED, f"merged.{uuid.uuid4().hex[:6]}")
        for file in files:
            self._move(file, folder / file.name)
        return self.path / folder

    def last_moved_aside(self, name: str) -> Path | None:
        files = self.path.glob(f"{_OUTDATED}/merged.*/{glob.escape(name)}")
        return max(files, key=lambda file: file.stat().st_mtime_ns, default=None)

    def clear_attempts(self) -> None:
        """A worker that loses its folder ends its workflow."""
        remove(self.path / _RUNNING)

    def clear_failures(self) -> None:
        remove(self.path / _FAILED)

    def attempts_folder(self, group: Group) -> Path:
        folder = self.path / _RUNNING / task_name(group)
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
        return folder

    def publish(self, group: Group, attempt: Attempt) -> TaskRecord:
        inputs = tuple(
            InputRecord(str(file), file.id, file.size, file.modified_ns, timeframes)
            for file, timeframes in zip(group, attempt.timeframes_by_file, strict=True)
        )
        facts = {name: getattr(attempt, name) for name in ("seconds", "outputs", "counts", "dropped", "warnings")}
        record = TaskRecord(
            f"{_TASKS}/{task_name(group)}",
            __version__,
            attempt.place.host,
            attempts=self.attempts(group),
            inputs=inputs,
            **facts,
        )
        content = {
            "version": RECORD_VERSION,
            "task": asdict(record),
            "conditions": list(map(asdict, attempt.conditions)),
            "provenance": self._provenance.as_dict(),
        }
        text = json.dumps(content | {"checksum": _checksum(content)}, indent=1) + "\n"
        write_whole(Path(attempt.folder, RECORD_FILE), text, kind=None)
        self.conditions[record.folder] = attempt.conditions
        self._move(Path(attempt.folder), Path(record.folder))
        self.discard_attempts(group)
        return record

    def keep_failure(self, file: InputFile, cause: str, folder: str | None) -> Failure:
        attempts, kept = self.attempts([file]), Path(_FAILED, task_name([file]))
        if folder:
            self._move(Path(folder), kept)
        self.discard_attempts([file])
        return Failure(str(file), cause, attempts, str(kept / LOG_FILE) if folder else None)

    def keep_worker_log(self, folder: str | None) -> str | None:
        if not folder or not Path(folder).exists():
            return None
        self._move(Path(folder), kept := Path(_FAILED, f"worker.{uuid.uuid4().hex[:6]}"))
        return str(kept / LOG_FILE)

    def discard_attempt(self, folder: str | None) -> None:
        if folder:
            remove(Path(folder))

    def discard_attempts(self, group: Group) -> None:
        remove(self.attempts_folder(group))

    def attempts(self, group: Group) -> int:
        return len(list(self.attempts_folder(group).iterdir()))

    def _move(self, folder: Path, place: Path) -> Path:
        target = self.path / place
        with writing(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            return folder.rename(target)

    def _read_record(self, folder: Path) -> TaskRecord | None:
        """None if it is damaged."""
        try:
            stored = json.loads((folder / RECORD_FILE).read_bytes())
            if stored["version"] not in (1, RECORD_VERSION):
                raise UserError(f"{folder / RECORD_FILE} has version {stored['version']}, and not {RECORD_VERSION}")
            if stored["version"] > 1 and stored.pop("checksum") != _checksum(stored):
                return None
            record = msgspec.convert(stored["task"], TaskRecord)
            self.conditions[record.folder] = msgspec.convert(stored.get("conditions", []), list[Usage])
            difference = first_difference(stored["provenance"]["settings"], self._provenance.settings)
        except (FileNotFoundError, ValueError, TypeError, KeyError, AttributeError):
            return None
        except OSError as error:
            raise UserError(f"cannot read {folder / RECORD_FILE}: {error.strerror}") from None
        release = record.o2flow + ", which has kept no record of its conditions" * (stored["version"] == 1)
        if release != __version__:
            difference = f"o2flow's version was {release}, and is now {__version__}"
        self._refuse_other_settings(difference)
        return record

    def _refuse_other_settings(self, difference: str | None) -> None:
        if difference:
            raise UserError(
                f"{self.path} has results of other settings: {difference}. "
                "Repeat the earlier command, or give another --output-dir."
            )


def _checksum(content: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]


def task_name(group: Group) -> str:
    stem = re.sub(r"[^\w.-]|^[.-]", "_", Path(str(group[0])).stem, flags=re.ASCII)[:_NAME_CHARACTERS]
    return f"{stem}-{hashlib.sha256(''.join(file.id for file in group).encode()).hexdigest()[:12]}"


def _why_outdated(folder: Path, record: TaskRecord, open_files: Mapping[str, InputFile]) -> str | None:
    """An input that has been deleted since does not count as changed."""
    if folder.name != Path(record.folder).name:
        return "its folder has been renamed"
    for each in record.inputs:
        if not (file := open_files.get(each.id)):
            return f"{each.file} is no longer listed, or is in another task too"
        if file.size is not None and (file.size, file.modified_ns) != (each.bytes, each.modified_ns):
            return f"{each.file} has changed"
    for name, size in record.outputs.items():
        if not (folder / name).is_file() or (folder / name).stat().st_size != size:
            return f"its {name} is missing or has changed"
    return None
