"""A run of `o2flow reco` on a farm."""

import time
from collections.abc import Sequence
from functools import partial

from o2flow.framework.declaring.workflow import Workflow
from o2flow.framework.log import start_driver_log
from o2flow.ops.farm.manifest import Manifest
from o2flow.ops.farm.options import ClusterOptions, FarmOptions
from o2flow.ops.farm.run import run_farm
from o2flow.ops.farm.template import Template
from o2flow.ops.reco.log_file import QC_REASON, LogFile
from o2flow.ops.reco.screen import amount
from o2flow.ops.reco.summary import Summary

_COUNTS = {
    "tracks": "ITS tracks",
    "vertices": "ITS vertices",
    "collisions": "collisions",
    "v0s": "V0s",
    "tpc_clusters": "TPC clusters",
    "tpc_tracks": "TPC tracks",
}


def run_on_farm(
    workflow: Workflow, options: FarmOptions, cluster: ClusterOptions, log: LogFile, warnings: Sequence[str]
) -> int:
    """Returns the exit code."""
    start = time.monotonic()
    start_driver_log("info", log.write_if_possible)
    manifest, interruption = run_farm(Template(workflow), options, cluster, partial(log.open, continues=True))
    folder, counts, seconds = options.output_dir, manifest.counts, time.monotonic() - start
    read, written, dropped = (counts[f"timeframes_{name}"] for name in ("read", "written", "dropped"))
    summary = Summary(log.path, seconds, read, written, dropped)
    summary.counts = {name: counts[key] for key, name in _COUNTS.items() if key in counts}
    summary.verdict = log.verdict
    summary.resumed, summary.counts_earlier_runs = manifest.timeframes_skipped, True
    summary.files = [str(folder / name) for name in (*manifest.merged, manifest.path.name)]
    summary.drops = [reason for task in manifest.tasks for reason in task.dropped]
    # The merged page's reasons stand for those of the tasks, which have each seen only a part.
    of_tasks = [(text, tasks) for text, tasks in manifest.warnings() if not (log.verdict and QC_REASON in text)]
    summary.warnings = [*warnings, *log.reasons, *(f"{text} ({amount(tasks, 'task')})" for text, tasks in of_tasks)]
    summary.warnings += [f"A worker on {each.host} was set aside: {each.cause}" for each in manifest.broken_workers]
    summary.why_cut = f"{interruption.name} has ended it. The same command goes on" if interruption else None
    summary.error = _cause(manifest)
    summary.show()
    return manifest.exit_code(interruption)


def _cause(manifest: Manifest) -> str | None:
    if manifest.error or not manifest.failures:
        return manifest.error
    first, lacking = manifest.failures[0], ", and the merged files lack them" * bool(manifest.merged)
    return (
        f"{len(manifest.failures):,} of {amount(manifest.counts['files'], 'file')} have failed{lacking}. "
        f"The first is {first.file}: {first.cause}"
    )
