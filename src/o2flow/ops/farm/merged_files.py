"""Keeps a merged file in the output directory only while it has just the finished tasks."""

from contextlib import suppress
from dataclasses import replace

from o2flow.errors import UserError
from o2flow.framework.log import log
from o2flow.io.outputs import check_replaceable
from o2flow.io.provenance import Provenance
from o2flow.io.sidecars import is_sidecar, sidecar
from o2flow.io.stored_provenance import read_provenance
from o2flow.ops.farm.manifest import Manifest
from o2flow.ops.farm.output_directory import OutputDirectory


def merged_record(manifest: Manifest, name: str, provenance: Provenance) -> Provenance:
    """What a merged file of this name would say about itself now."""
    tasks = [task for task in manifest.tasks if name in task.outputs]
    parts = {task.folder: (manifest.path.parent / task.folder / name).stat().st_mtime_ns for task in tasks}
    inputs = [each.file for task in tasks for each in task.inputs]
    missing, listed = manifest.counts["files"] - manifest.counts["files_finished"], manifest.counts["files"]
    return replace(
        provenance,
        settings={**provenance.settings, "inputs": inputs, "merged": parts},
        cut=f"it lacks {missing} of the farm's {listed} files" if missing else None,
    )


def take_stock(directory: OutputDirectory, manifest: Manifest) -> None:
    """Lists the merged files of earlier runs that still hold, and moves the others aside."""
    for name in sorted(directory.output_names):
        if not is_sidecar(name) and (stored := _stored_record(directory, name)):
            due = merged_record(manifest, name, Provenance())
            holds = stored == (list(due.settings["merged"].items()), due.cut)
            if manifest.pending or not holds:
                check_replaceable(directory.path / name, kind=None)
            if holds:
                manifest.merged[name] = list(due.settings["merged"])
            else:
                _retire(directory, name)


def retire_all(directory: OutputDirectory, manifest: Manifest) -> None:
    """Before a further task is published."""
    while manifest.merged:
        _retire(directory, manifest.merged.popitem()[0])


def _stored_record(directory: OutputDirectory, name: str) -> tuple[list[tuple[str, int]], str | None] | None:
    with suppress(UserError, KeyError):
        record = read_provenance(directory.path / name)
        return list(record["settings"]["merged"].items()), record.get("cut")
    return None


def _retire(directory: OutputDirectory, name: str) -> None:
    path = directory.path / name
    aside = directory.move_aside(*(each for each in (path, sidecar(path)) if each.exists()))
    log.warning("The merged %s no longer has just the finished tasks, and is now in %s.", name, aside)
