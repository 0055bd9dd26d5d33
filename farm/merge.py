"""--merge: joins the tasks' outputs of one name, in the order of the list."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from o2flow.errors import UserError
from o2flow.farm.manifest import Manifest
from o2flow.files.provenance import Provenance, is_sidecar, sidecar
from o2flow.files.root_file import is_root_file, root_directory, stored_format
from o2flow.files.stored_provenance import read_provenance
from o2flow.files.tree_merging import merge_trees
from o2flow.framework.log import log
from o2flow.framework.timeframe_file import TimeframeFile, TimeframeWriter, is_timeframe_file
from o2flow.framework.whole_files import whole_file, write_whole
from o2flow.its.track_file import TRACK_FORMAT
from o2flow.qc.run_file import QC_FORMAT, merge_runs
from o2flow.tpc.cluster_file import CLUSTER_FORMAT
from o2flow.tpc.compressed_file import COMPRESSED_FORMAT

_Merger = Callable[[Sequence[Path], Path, Provenance], None]

_BY_FORMAT: dict[str | None, _Merger] = {
    str(QC_FORMAT): merge_runs,
    **{str(each): partial(merge_trees, each) for each in (TRACK_FORMAT, CLUSTER_FORMAT, COMPRESSED_FORMAT)},
}


def merge_outputs(manifest: Manifest, provenance: Provenance) -> None:
    directory, tasks = manifest.path.parent, manifest.tasks
    for name in dict.fromkeys(name for task in tasks for name in task.outputs if not is_sidecar(name)):
        having = [task for task in tasks if name in task.outputs]
        parts, target = [directory / task.folder / name for task in having], directory / name
        if not (merge := _merger(parts[0])):
            log.warning("%s is not merged: only o2flow's ROOT files and timeframe files are.", name)
            continue
        sources = {task.folder: part.stat().st_mtime_ns for task, part in zip(having, parts, strict=True)}
        inputs = [each.file for task in having for each in task.inputs]
        record = replace(provenance, settings={**provenance.settings, "inputs": inputs, "merged": sources})
        if _has_record(target, record):
            log.info("%s is up to date.", target)
        else:
            with whole_file(target) as temporary:
                merge(parts, temporary, record)
            if merge is _merge_timeframes:
                write_whole(sidecar(target), str(record))
            log.info("Merged %d tasks into %s.", len(parts), target)
        manifest.merged[name] = list(sources)


def _merger(path: Path) -> _Merger | None:
    if not is_root_file(path):
        return _merge_timeframes if is_timeframe_file(path) else None
    with root_directory(path) as directory:
        return _BY_FORMAT.get(stored_format(directory))


def _has_record(path: Path, record: Provenance) -> bool:
    with suppress(UserError):
        return json.dumps(read_provenance(path)) == json.dumps(record.as_dict())  # in the same order
    return False


def _merge_timeframes(parts: Sequence[Path], target: Path, _: Provenance) -> None:
    writer = TimeframeWriter(target)
    for part in parts:
        with TimeframeFile(part) as file:
            for entry in range(len(file)):
                writer.write(file.read(entry))
    writer.close()
