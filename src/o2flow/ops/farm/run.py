"""A farm, from the list of files to the manifest."""

import itertools
import logging
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from o2flow.errors import UserError
from o2flow.framework.log import log
from o2flow.ops.farm.clusters import open_cluster
from o2flow.ops.farm.dispatch import Dispatch
from o2flow.ops.farm.inputs import InputFile, list_inputs
from o2flow.ops.farm.manifest import Manifest
from o2flow.ops.farm.merge import check_targets, merge_outputs, take_stock
from o2flow.ops.farm.options import ClusterOptions, FarmOptions
from o2flow.ops.farm.output_directory import Group, OutputDirectory
from o2flow.ops.farm.records import Failure
from o2flow.ops.farm.template import Template

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class _InterruptedError(BaseException):
    """Nothing that reads a file may take it for damage."""


def run_farm(
    template: Template, options: FarmOptions, cluster: ClusterOptions, at_start: Callable[[], object] = lambda: None
) -> tuple[Manifest, signal.Signals | None]:
    """`at_start` is called once the output directory is the farm's. Also returns the signal that has stopped it."""
    files = list_inputs(template, options.inputs, options.file_regex)
    directory = OutputDirectory(options.output_dir, template.provenance)
    directory.check_inputs(files)
    manifest = Manifest(directory.path, files, template.provenance)
    for task in directory.finished_tasks(files, template.changed_conditions):
        manifest.add_task(task, is_skipped=True)
    for file in [file for file in manifest.pending.values() if file.fault]:
        manifest.add_failure(file, Failure(str(file), file.fault or ""))
    take_stock(directory, manifest)
    if options.merge:
        check_targets(manifest)
    manifest.write("running")
    at_start()
    directory.clear_attempts()
    directory.clear_failures()
    template.look_for_truth([file.name for file in files if not file.fault])
    if template.uses_truth and options.files_per_task > 1:
        log.info("Each file is a task of its own, since each has its own truth for the MC tables.")
    groups = list(_groups(files, manifest, 1 if template.uses_truth else options.files_per_task))
    log.info(
        "Files: %d listed, %d finished already, %d missing or empty, %d to do in %d task(s).",
        *(len(files), manifest.counts["files_skipped"], len(manifest.failures), len(manifest.pending), len(groups)),
    )

    signals: list[signal.Signals] = []
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda number, _: signals.append(signal.Signals(number)))
    try:
        if groups:
            with open_cluster(cluster, template.gpu_platform, len(groups), directory.path) as workers:
                Dispatch(workers, template, directory, manifest, options).run(groups, lambda: signals)
        if options.merge and not signals:
            if groups and (change := template.changed_conditions(directory.usages_of(manifest.tasks))):
                raise UserError(f"nothing is merged, since {change} while the farm ran")
            _merge(directory, manifest, template, signals)
    except UserError as error:
        manifest.error = str(error)
    directory.clear_attempts()
    _conclude(manifest, interruption := signals[0] if signals else None)
    return manifest, interruption


def _groups(files: Sequence[InputFile], manifest: Manifest, size: int) -> Iterator[Group]:
    """Only of neighbours in the list, so that the tasks of all runs together keep its order."""
    for is_pending, neighbours in itertools.groupby(files, lambda file: file.id in manifest.pending):
        while is_pending and (group := list(itertools.islice(neighbours, size))):
            yield group


def _merge(directory: OutputDirectory, manifest: Manifest, template: Template, signals: list[signal.Signals]) -> None:
    def interrupt(number: int, _: object) -> None:
        signals.append(signal.Signals(number))
        raise _InterruptedError

    manifest.write("running")
    for number in _STOP_SIGNALS:
        signal.signal(number, interrupt)
    with suppress(_InterruptedError):
        merge_outputs(directory, manifest, template.provenance)


def _conclude(manifest: Manifest, interruption: signal.Signals | None) -> None:
    counts, has_failed = manifest.counts, bool(manifest.failures or manifest.error)
    manifest.write("interrupted" if interruption else "failed" if has_failed else "finished")
    for text, tasks in manifest.warnings():
        log.warning("%d task(s) have warned like this: %s", tasks, text)
    for broken in manifest.broken_workers:
        log.error("A worker on %s was set aside: %s", broken.host, broken.cause)
    for failure in manifest.failures:
        log.error("%s has failed: %s", failure.file, failure.cause)
    if interruption or manifest.error:
        log.error("The farm has stopped: %s", f"{interruption.name} has come" if interruption else manifest.error)
    if manifest.failures and manifest.merged:
        log.error("The merged files lack the files that have failed.")
    log.log(
        logging.ERROR if has_failed or interruption else logging.INFO,
        "Files: %d finished (%d of them earlier), %d failed, %d pending. "
        "Timeframes: %d read, %d written, %d dropped. See %s",
        *(counts["files_finished"], counts["files_skipped"], counts["files_failed"], len(manifest.pending)),
        *(counts[f"timeframes_{name}"] for name in ("read", "written", "dropped")),
        manifest.path,
    )
