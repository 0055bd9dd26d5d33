"""--merge: joins the tasks' outputs of one name, in the order of the list."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from o2flow.framework.log import log
from o2flow.framework.processes.whole_files import whole_file
from o2flow.io.kinds import TIMEFRAMES, is_own_file
from o2flow.io.outputs import Outputs
from o2flow.io.provenance import Provenance
from o2flow.io.root.tree_merging import merge_trees
from o2flow.io.sidecars import is_sidecar
from o2flow.io.timeframe_file import TimeframeFile, TimeframeWriter
from o2flow.its.files.track_file import TRACK_FORMAT
from o2flow.ops.farm.manifest import Manifest
from o2flow.ops.farm.merged_files import merged_record
from o2flow.ops.farm.output_directory import OutputDirectory
from o2flow.qc.run_file import QC_FORMAT, merge_runs
from o2flow.tpc.files.cluster_file import CLUSTER_FORMAT
from o2flow.tpc.files.compressed_file import COMPRESSED_FORMAT

_Merger = Callable[[Sequence[Path], Path, Provenance], None]


def _merge_timeframes(parts: Sequence[Path], target: Path, provenance: Provenance) -> None:
    writer = TimeframeWriter(target)
    for part in parts:
        with TimeframeFile(part) as file:
            for entry in range(len(file)):
                writer.write(file.read(entry))
    writer.close(provenance.cut)


_BY_KIND: dict[str, _Merger] = {
    TIMEFRAMES: _merge_timeframes,
    QC_FORMAT.name: merge_runs,
    **{each.name: partial(merge_trees, each) for each in (TRACK_FORMAT, CLUSTER_FORMAT, COMPRESSED_FORMAT)},
}


def check_targets(manifest: Manifest) -> None:
    """Those that the tasks so far show."""
    targets = Outputs()
    for name, kind in _kinds(manifest).items():
        if kind and name not in manifest.merged:
            targets.reserve(manifest.path.parent / name, kind)


def merge_outputs(output: OutputDirectory, manifest: Manifest, provenance: Provenance) -> None:
    directory = output.path
    for name, kind in _kinds(manifest).items():
        if not kind:
            log.warning("%s is not merged: only o2flow's ROOT files and timeframe files are.", name)
        elif name in manifest.merged:
            log.info("%s is up to date.", directory / name)
        else:
            record = merged_record(manifest, name, provenance)
            folders = list(record.settings["merged"])
            with whole_file(directory / name, kind, record, output.last_moved_aside(name)) as temporary:
                _BY_KIND[kind]([directory / folder / name for folder in folders], temporary, record)
            log.info("Merged %d tasks into %s.", len(folders), directory / name)
            manifest.merged[name] = folders


def _kinds(manifest: Manifest) -> dict[str, str | None]:
    """By the outputs' names. None for what cannot be merged."""
    examples = {name: manifest.path.parent / task.folder / name for task in manifest.tasks for name in task.outputs}
    return {
        name: next((kind for kind in _BY_KIND if is_own_file(path, kind)), None)
        for name, path in examples.items()
        if not is_sidecar(name)
    }
