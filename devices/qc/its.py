"""its-qc: histograms and a page, from the tracks in the pipe or from a finished file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from o2flow.devices.common.inputs import check_layouts, naming_timeframe
from o2flow.devices.common.options import in_directory
from o2flow.devices.its.messages import track_entry
from o2flow.devices.qc.specs import HISTOGRAM_FILE_NAME, NO_FILE
from o2flow.devices.tpc.messages import cluster_input
from o2flow.errors import UserError
from o2flow.framework.device import Arrays, Context, Processor, Source, Timeframes
from o2flow.framework.log import log
from o2flow.io.access import writing
from o2flow.io.junit import read_junit
from o2flow.io.kinds import QC_PAGE
from o2flow.io.root.reading import root_directory, stored_format
from o2flow.its.records import COMPACT_CLUSTER, FRAME, Clusters
from o2flow.messages.headers import Timing
from o2flow.messages.table import Table
from o2flow.qc.collector import Collector
from o2flow.qc.curves import key_figures
from o2flow.qc.facts import O2, O2FLOW
from o2flow.qc.run import Run
from o2flow.qc.run_file import QC_FORMAT, is_run_file, read_run, write_run
from o2flow.simulation.matching import with_clusters
from o2flow.simulation.truth import TRUTH_FILE_NAME, Truth, read_truth
from o2flow.tpc.files.cluster_file import ClusterFile

_DEFAULT_LABEL = "this run"
_INPUT_OPTIONS = ("infile", "its-cluster-infile", "tpc-infile", "truth", "overlay", "junit")
_KINDS = {"page": QC_PAGE, "outfile": QC_FORMAT.name}


class QcDevice(Processor):
    def __init__(self, context: Context) -> None:
        self._context, truth = context, _truth(context)
        self._outputs, self._has_truth = _Outputs(context, truth), truth is not None
        self._collector = Collector(context.options["label"] or _DEFAULT_LABEL, truth)

    def process(self, timing: Timing, inputs: Arrays) -> Arrays:
        with naming_timeframe(timing):
            check_layouts(inputs, {"labels": "u8", "frame_flags": "u1", "compact": COMPACT_CLUSTER, "frames": FRAME})
            clusters = None
            if self._has_truth and {"compact", "frames"} <= inputs.keys():
                clusters = Clusters(Table.of(inputs["compact"]), np.empty(0, np.uint8), inputs["frames"])
            self._collector.add(track_entry(timing, inputs), clusters)
            if {"native", "native_conditions"} <= inputs.keys():
                self._collector.add_tpc(cluster_input(inputs).counts)
        return {}

    def finish(self) -> None:
        self._collector.run.facts.overview = self._context.overview()
        self._outputs.write(self._collector.run)


class FileQc(Source):
    """Its timeframes go nowhere. They let the driver count them, and see that it is not stuck."""

    def __init__(self, context: Context) -> None:
        self._options = options = context.options
        self._path = Path(options["infile"])
        self._truth = truth = _truth(context)
        if context.keeps_checkpoint:
            raise UserError("--resume does not apply to --infile")
        self._collector = None if is_run_file(self._path) else _collector_for(self._path, truth)
        self._run = self._collector.run if self._collector else read_run(self._path)
        overlays_tracks = options["overlay"] is not None and not is_run_file(Path(options["overlay"]))
        for name in () if self._collector else ("its-cluster-infile", "tpc-infile", "treename", "truth"):
            if options[name] is not None and not (name == "truth" and overlays_tracks):
                raise UserError(f"--{name} goes with a track file, and {self._path} has finished histograms")
        self._run.facts.label = options["label"] or self._run.facts.label
        self._outputs = _Outputs(context, truth, HISTOGRAM_FILE_NAME if self._collector else NO_FILE)

    def timeframes(self) -> Timeframes:
        if not self._collector:
            return
        if self._options["tpc-infile"] is not None:
            with ClusterFile(self._options["tpc-infile"]) as file:
                for number in range(len(file)):
                    self._collector.add_tpc(file.read_counts(number))
        named, tree_name = self._options["its-cluster-infile"], self._options["treename"] or "o2sim"
        for entry, clusters in with_clusters(self._truth, self._path, named and Path(named), tree_name):
            timing = Timing(entry.tf_counter, entry.first_orbit, entry.run_number)
            with naming_timeframe(timing):
                self._collector.add(entry, clusters)
            yield timing, {}

    def finish(self) -> None:
        self._outputs.write(self._run)


class _Outputs:
    """All that can go wrong with their options does so ahead of the first timeframe."""

    def __init__(self, context: Context, truth: Truth | None, default_outfile: str = HISTOGRAM_FILE_NAME) -> None:
        options = context.options
        paths = _output_paths(options, default_outfile)
        overlay, label, junit = options["overlay"], options["overlay-label"], options["junit"]
        if "page" not in paths and (overlay or junit):
            raise UserError(f"--{'overlay' if overlay else 'junit'} has no effect without a --page")
        if label and not overlay:
            raise UserError("--overlay-label has no effect without --overlay")
        self._overlays = [] if overlay is None else [_overlay(Path(overlay), label, truth)]
        self._cases = [] if junit is None else read_junit(Path(junit))
        self._context = context
        context.note_input(*(_file_meant_by(Path(options[name])) for name in _INPUT_OPTIONS if options.get(name)))
        self._staged = {name: context.stage_output(path, _KINDS[name]) for name, path in paths.items()}

    def write(self, run: Run) -> None:
        provenance = self._context.provenance()
        self._name_by_tracker([run, *self._overlays])
        if provenance.cut:
            run.facts.label += f" (cut short: {provenance.cut})"
        log.info("ITS QC: %s", _summary(run))
        for overlay in self._overlays:
            log.info("Overlaid, %s: %s", overlay.facts.label, _summary(overlay))
        if path := self._staged.get("outfile"):
            write_run(path, run, provenance)
        if path := self._staged.get("page"):
            from o2flow.qc.page import render_page  # matplotlib takes a second

            with writing(path):
                page = render_page([run, *self._overlays], self._cases, provenance)
                path.write_bytes(page.encode(errors="replace"))

    def _name_by_tracker(self, runs: Sequence[Run]) -> None:
        """Where the trackers differ, they say more than the files' names."""
        files = (self._context.options.get(name) for name in ("infile", "overlay"))
        defaults = {_DEFAULT_LABEL, *(str(Path(name)) for name in files if name)}
        for run in runs if len({run.facts.tracker for run in runs}) > 1 else ():
            if run.facts.label in defaults:
                run.facts.label = run.facts.tracker


def _output_paths(options: Mapping[str, Any], default_outfile: str) -> dict[str, Path]:
    names = {"page": options["page"], "outfile": options["outfile"] or default_outfile}
    paths = {option: in_directory(options["output-dir"], name) for option, name in names.items() if name != NO_FILE}
    if not paths:
        raise UserError("--page and --outfile leave nothing to write")
    return paths


def _file_meant_by(path: Path) -> Path:
    """--truth may name a sample's folder."""
    return path / TRUTH_FILE_NAME if path.is_dir() else path


def _truth(context: Context) -> Truth | None:
    if context.options["truth"] is None:
        return None
    return read_truth(_file_meant_by(Path(context.options["truth"])))


def _summary(run: Run) -> str:
    return ", ".join(f"{name} {value}" for name, value in key_figures(run).items() if value)


def _collector_for(tracks: Path, truth: Truth | None) -> Collector:
    with root_directory(tracks) as directory:
        return Collector(str(tracks), truth, O2 if stored_format(directory) is None else O2FLOW)


def _overlay(path: Path, label: str | None, truth: Truth | None) -> Run:
    if is_run_file(path):
        run = read_run(path)
    else:
        run = (collector := _collector_for(path, truth)).run
        for entry, clusters in with_clusters(truth, path):
            try:
                collector.add(entry, clusters)
            except UserError as error:
                raise UserError(
                    f"--overlay {path}: {error}. For a run of another sample, give its histogram file"
                ) from None
    run.facts.label = label or (str(path) if run.facts.label == _DEFAULT_LABEL else run.facts.label)
    return run
