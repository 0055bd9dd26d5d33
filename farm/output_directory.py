"""The farm's output directory. A task is finished when its folder lies in tasks/, which takes one rename."""

import hashlib
import json
import re
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from o2flow.errors import UserError
from o2flow.farm.inputs import InputFile
from o2flow.farm.manifest import MANIFEST_FILE, check_manifest
from o2flow.farm.records import LOG_FILE, RECORD_FILE, RECORD_VERSION, Failure, InputRecord, TaskRecord
from o2flow.files.access import writing
from o2flow.files.provenance import Provenance
from o2flow.framework.janitor import remove
from o2flow.framework.log import log
from o2flow.framework.plain_data import rebuild
from o2flow.framework.recorded_settings import first_difference
from o2flow.framework.whole_files import claim_directory, write_whole
from o2flow.version import __version__

if TYPE_CHECKING:
    from o2flow.farm.attempt import Attempt

_TASKS, _FAILED, _OUTDATED, _RUNNING = "tasks", "failed", "outdated", ".running"
_NAME_CHARACTERS = 80

Group = Sequence[InputFile]


class OutputDirectory:
    def __init__(self, path: Path, provenance: Provenance) -> None:
        self.path, self._provenance = path.absolute(), provenance
        if not claim_directory(self.path):
            raise UserError(f"another farm is using {path}")
        with writing(path):
            if (self.path / MANIFEST_FILE).exists():
                check_manifest(self.path / MANIFEST_FILE)
            elif any(self.path.iterdir()) and not any(self.path.glob(f"{_TASKS}/*/{RECORD_FILE}")):
                raise UserError(f"{path} is not empty, and no farm has written it: give another --output-dir")

    def finished_tasks(self, files: Sequence[InputFile]) -> list[TaskRecord]:
        """Those of earlier runs that still hold. The others are moved aside, so that no file is there twice."""
        records = {folder: self._read_record(folder) for folder in sorted(self.path.glob(f"{_TASKS}/*/"))}
        open_files, listed = {file.id: file for file in files}, {file.id for file in files}
        finished, unrelated = [], 0
        for folder, record in records.items():
            if record and listed.isdisjoint(each.id for each in record.inputs):
                unrelated += 1
            elif record and not (reason := _why_outdated(folder, record, open_files)):
                finished.append(record)
                for each in record.inputs:
                    del open_files[each.id]
            else:
                aside = self._move(folder, Path(_OUTDATED, f"{folder.name}.{uuid.uuid4().hex[:6]}"))
                log.warning(
                    "A task is redone, since %s. Its old folder is now %s.",
                    reason if record else "its record is damaged",
                    aside,
                )
        if unrelated:
            log.warning(
                "%d tasks of files outside this list stay in %s, and are not counted.", unrelated, self.path / _TASKS
            )
        return finished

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

    def publish(self, group: Group, attempt: "Attempt") -> TaskRecord:
        inputs = tuple(
            InputRecord(str(file), file.id, file.size, file.modified_ns, timeframes)
            for file, timeframes in zip(group, attempt.timeframes_by_file, strict=True)
        )
        facts = {name: getattr(attempt, name) for name in ("host", "seconds", "outputs", "counts", "dropped")}
        record = TaskRecord(
            f"{_TASKS}/{task_name(group)}", __version__, attempts=self.attempts(group), inputs=inputs, **facts
        )
        content = {"version": RECORD_VERSION, "task": asdict(record), "provenance": self._provenance.as_dict()}
        write_whole(Path(attempt.folder, RECORD_FILE), json.dumps(content, indent=1) + "\n")
        self._move(Path(attempt.folder), Path(record.folder))
        self.discard_attempts(group)
        return record

    def keep_failure(self, file: InputFile, cause: str, folder: str | None) -> Failure:
        attempts, kept = self.attempts([file]), Path(_FAILED, task_name([file]))
        if folder:
            self._move(Path(folder), kept)
        self.discard_attempts([file])
        return Failure(str(file), cause, attempts, str(kept / LOG_FILE) if folder else None)

    def discard_attempts(self, group: Group) -> None:
        remove(self.attempts_folder(group))

    def attempts(self, group: Group) -> int:
        return len(list(self.attempts_folder(group).iterdir()))

    def _move(self, folder: Path, place: Path) -> Path:
        target = self.path / place
        with writing(target):
            target.parent.mkdir(exist_ok=True)
            return folder.rename(target)

    def _read_record(self, folder: Path) -> TaskRecord | None:
        """None if it is damaged."""
        try:
            stored = json.loads((folder / RECORD_FILE).read_bytes())
            if stored["version"] != RECORD_VERSION:
                raise UserError(f"{folder / RECORD_FILE} has version {stored['version']}, and not {RECORD_VERSION}")
            record = rebuild(TaskRecord, stored["task"])
            difference = first_difference(stored["provenance"]["settings"], self._provenance.settings)
        except (FileNotFoundError, ValueError, TypeError, KeyError, AttributeError):
            return None
        except OSError as error:
            raise UserError(f"cannot read {folder / RECORD_FILE}: {error.strerror}") from None
        if difference:
            raise UserError(
                f"{self.path} has results of other settings: {difference}. "
                "Repeat the earlier command, or give another --output-dir."
            )
        return record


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
