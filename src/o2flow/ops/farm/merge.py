"""--merge: joins the tasks' outputs of one name, in the order of the list.

A merged file stays in the output directory only while it has just the finished tasks.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from o2flow.barrel.aod.schema import AOD_FORMAT
from o2flow.barrel.aod.writer import merge_aods
from o2flow.barrel.files.primary_vertex_file import PRIMARY_VERTEX_FORMAT
from o2flow.barrel.files.secondary_vertex_file import SECONDARY_VERTEX_FORMAT
from o2flow.devices.ctf.specs import FILE_REGEX as CTF_FILE_REGEX
from o2flow.errors import UserError
from o2flow.framework.log import log
from o2flow.framework.processes.whole_files import whole_file
from o2flow.io.kinds import QC_PAGE, TIMEFRAMES, is_own_file
from o2flow.io.outputs import Outputs, check_replaceable
from o2flow.io.provenance import Provenance
from o2flow.io.root.tree_merging import merge_trees
from o2flow.io.sidecars import is_sidecar, sidecar
from o2flow.io.stored_provenance import read_provenance
from o2flow.io.timeframe_file import TimeframeFile, TimeframeWriter
from o2flow.its.files.cluster_file import CLUSTER_FORMAT as ITS_CLUSTER_FORMAT
from o2flow.its.files.ir_frame_file import IR_FRAME_FORMAT
from o2flow.its.files.track_file import TRACK_FORMAT
from o2flow.ops.farm.manifest import Manifest
from o2flow.ops.farm.output_directory import OutputDirectory
from o2flow.tpc.files.cluster_file import CLUSTER_FORMAT
from o2flow.tpc.files.compressed_file import COMPRESSED_FORMAT
from o2flow.tpc.files.track_file import TRACK_FORMAT as TPC_TRACK_FORMAT
from o2flow.tpc.files.trigger_file import TRIGGER_FORMAT

_TREE_FORMATS = (
    *(TRACK_FORMAT, IR_FRAME_FORMAT, ITS_CLUSTER_FORMAT, CLUSTER_FORMAT, COMPRESSED_FORMAT, TRIGGER_FORMAT),
    *(PRIMARY_VERTEX_FORMAT, SECONDARY_VERTEX_FORMAT, TPC_TRACK_FORMAT),
)

_Merger = Callable[[Sequence[Path], Path, Provenance], None]


def take_stock(directory: OutputDirectory, manifest: Manifest) -> None:
    """Lists the merged files of earlier runs that still hold, and moves the others aside."""
    for name in sorted(directory.output_names):
        if not is_sidecar(name) and (stored := _stored_record(directory, name)):
            due = _record_now(manifest, name, Provenance())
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


def check_targets(manifest: Manifest) -> None:
    """Those that the tasks so far show."""
    targets = Outputs()
    for name, kind in _kinds(manifest).items():
        if kind and name not in manifest.merged:
            targets.reserve(manifest.path.parent / name, kind)


def merge_outputs(output: OutputDirectory, manifest: Manifest, provenance: Provenance) -> None:
    directory = output.path
    if ctfs := sum(_is_ctf(name) for task in manifest.tasks for name in task.outputs):
        log.info("The %d CTF file(s) stay in their tasks' folders.", ctfs)
    kinds = _kinds(manifest)
    for name, kind in kinds.items():
        if not kind:
            log.warning("%s is not merged: only o2flow's ROOT files, QC pages and timeframe files are.", name)
        elif not (source := _source(name, kinds)):
            log.warning("%s is not merged: it is drawn from the tasks' histograms, and they have written none.", name)
        elif name in manifest.merged:
            log.info("%s is up to date.", directory / name)
        else:
            record = _record_now(manifest, name, provenance)
            folders = list(record.settings["merged"])
            with whole_file(directory / name, kind, record, output.last_moved_aside(name)) as temporary:
                _mergers()[kind]([directory / folder / source for folder in folders], temporary, record)
            log.info("Merged %d tasks into %s.", len(folders), directory / name)
            manifest.merged[name] = folders


def _kinds(manifest: Manifest) -> dict[str, str | None]:
    """By the outputs' names. None for what cannot be merged. CTFs are a series, and need not be."""
    examples = {name: manifest.path.parent / task.folder / name for task in manifest.tasks for name in task.outputs}
    return {
        name: next((kind for kind in _mergers() if is_own_file(path, kind)), None)
        for name, path in examples.items()
        if not is_sidecar(name) and not _is_ctf(name)
    }


def _source(name: str, kinds: Mapping[str, str | None]) -> str | None:
    """The tasks' output from which the merged one is made."""
    from o2flow.qc.run_file import QC_FORMAT

    if kinds[name] != QC_PAGE:
        return name
    return next((other for other, kind in kinds.items() if kind == QC_FORMAT.name), None)


def _is_ctf(name: str) -> bool:
    return bool(re.fullmatch(str(CTF_FILE_REGEX.default), name))


def _record_now(manifest: Manifest, name: str, provenance: Provenance) -> Provenance:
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


def _stored_record(directory: OutputDirectory, name: str) -> tuple[list[tuple[str, int]], str | None] | None:
    with suppress(UserError, KeyError):
        record = read_provenance(directory.path / name)
        return list(record["settings"]["merged"].items()), record.get("cut")
    return None


def _retire(directory: OutputDirectory, name: str) -> None:
    path = directory.path / name
    aside = directory.move_aside(*(each for each in (path, sidecar(path)) if each.exists()))
    log.warning("The merged %s no longer has just the finished tasks, and is now in %s.", name, aside)


def _mergers() -> dict[str, _Merger]:
    """By the kind of file."""
    from o2flow.qc.page import merge_pages  # a farm that merges nothing needs no histograms
    from o2flow.qc.run_file import QC_FORMAT, merge_runs

    trees = {each.name: partial(merge_trees, each) for each in _TREE_FORMATS}
    others = {TIMEFRAMES: _merge_timeframes, QC_PAGE: merge_pages}
    return {AOD_FORMAT.name: merge_aods, QC_FORMAT.name: merge_runs, **trees, **others}


def _merge_timeframes(parts: Sequence[Path], target: Path, provenance: Provenance) -> None:
    writer = TimeframeWriter(target)
    for part in parts:
        with TimeframeFile(part) as file:
            for entry in range(len(file)):
                writer.write(file.read(entry))
    writer.close(provenance.cut)
