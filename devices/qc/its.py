"""its-qc: histograms and a page, from the ITS's and the TPC's tracks in the pipe or from a finished file."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from o2flow.devices.barrel.messages import vertexing_of
from o2flow.devices.common.inputs import check_layouts, naming_timeframe
from o2flow.devices.common.options import in_directory
from o2flow.devices.its.messages import track_entry
from o2flow.devices.qc.feeding import Feeder
from o2flow.devices.qc.specs import HISTOGRAM_FILE_NAME, NO_FILE
from o2flow.devices.qc.track_files import file_entries, has_tpc_tracks, timeframes_of, tpc_entries
from o2flow.devices.tpc.messages import cluster_input, tpc_track_entry
from o2flow.errors import UserError
from o2flow.framework.device import Arrays, Context, Processor, Source, Timeframes
from o2flow.framework.log import log
from o2flow.io.access import writing
from o2flow.io.junit import read_junit
from o2flow.io.kinds import DEVICE_OUTPUT, QC_PAGE
from o2flow.io.labels import ClusterLabels
from o2flow.io.root.reading import root_directory, stored_format
from o2flow.its.files.track_file import TrackEntry
from o2flow.its.records import (
    COMPACT_CLUSTER,
    FRAME,
    ITS_LAYERS,
    Annotations,
    Clusters,
    FrameFlag,
    empty_reconstruction,
)
from o2flow.messages.headers import Timing
from o2flow.messages.table import Table
from o2flow.qc.collector import Collector
from o2flow.qc.curves import key_figures
from o2flow.qc.facts import O2, O2FLOW
from o2flow.qc.page import render_page, template
from o2flow.qc.run import Run
from o2flow.qc.run_file import QC_FORMAT, is_run_file, read_run, write_run
from o2flow.qc.verdict import judge
from o2flow.simulation.truth_source import TruthSource
from o2flow.tpc.files.cluster_file import ClusterFile
from o2flow.tpc.files.track_file import TrackEntry as TpcEntry

_DEFAULT_LABEL = "this run"
_FURTHER_FILES = ("its-cluster-infile", "tpc-tracks-infile", "tpc-infile")
_INPUT_OPTIONS = ("infile", *_FURTHER_FILES, "overlay", "junit")
_KINDS = {"page": QC_PAGE, "outfile": QC_FORMAT.name, "verdict": DEVICE_OUTPUT}
_LAYOUTS: dict[str, DTypeLike] = {
    **{"labels": "u8", "frame_flags": "u1", "bz": "f4"},
    **{"compact": COMPACT_CLUSTER, "frames": FRAME, "cluster_labels": "u8", "first_label": "u4"},
}


class QcDevice(Processor):
    def __init__(self, context: Context) -> None:
        self._context, truth = context, _truth(context)
        self._outputs = _Outputs(context, truth)
        self._feeder = Feeder(Collector(context.options["label"] or _DEFAULT_LABEL, truth))

    def update_condition(self, binding: str, content: bytes) -> None:
        self._feeder.set_condition(binding, content)

    def drop_condition(self, binding: str) -> None:
        self._feeder.set_condition(binding, None)

    def process(self, timing: Timing, inputs: Arrays) -> Arrays:
        with naming_timeframe(timing):
            check_layouts(inputs, _LAYOUTS)
            is_dropped, collector = bool(self._context.why_dropped), self._feeder.collector
            tpc = tpc_track_entry(timing, inputs) if "tpc_tracks" in inputs and not is_dropped else None
            if "tracks" in inputs:
                self._add_with_its(track_entry(timing, inputs), inputs, is_dropped, tpc)
            elif tpc:
                collector.add(None, tpc=tpc)
            else:
                collector.add_dropped_without_its(timing)
            if {"native", "native_conditions"} <= inputs.keys():
                collector.add_tpc_clusters(cluster_input(inputs).counts)
        return {}

    def _add_with_its(self, entry: TrackEntry, inputs: Arrays, is_dropped: bool, tpc: TpcEntry | None) -> None:
        clusters, labels = None, None
        if {"compact", "frames"} <= inputs.keys():
            clusters = Clusters(Table.of(inputs["compact"]), np.empty(0, np.uint8), inputs["frames"])
        if {"cluster_labels", "first_label"} <= inputs.keys():
            labels = ClusterLabels(inputs["first_label"], inputs["cluster_labels"])
        vertexing = vertexing_of(inputs, len(entry.reconstruction.tracks))
        if is_dropped and not entry.annotations.is_dropped:  # by another stage than the ITS's tracker
            entry, vertexing = _as_dropped(entry), None
        self._feeder.add(entry, clusters, labels, vertexing, tpc)

    def finish(self) -> None:
        run = self._feeder.collector.run
        run.facts.overview = self._context.overview()
        self._outputs.write(run)


class FileQc(Source):
    """Its timeframes go nowhere. They let the driver count them, and see that it is not stuck."""

    def __init__(self, context: Context) -> None:
        self._context, options = context, context.options
        self._path = Path(options["infile"])
        self._truth = truth = _truth(context)
        if context.keeps_checkpoint:
            raise UserError("--resume does not apply to --infile")
        self._feeder = None if is_run_file(self._path) else _feeder_for(self._path, truth)
        self._run = self._feeder.collector.run if self._feeder else read_run(self._path)
        overlays_tracks = options["overlay"] is not None and not is_run_file(Path(options["overlay"]))
        for_overlay = {
            "truth": overlays_tracks,
            "tpc-infile": overlays_tracks and has_tpc_tracks(Path(options["overlay"])),
        }
        for name in () if self._feeder else (*_FURTHER_FILES, "treename", "truth"):
            if options[name] is not None and not for_overlay.get(name):
                raise UserError(f"--{name} goes with a track file, and {self._path} has finished histograms")
        self._is_of_tpc = bool(self._feeder) and has_tpc_tracks(self._path, options["treename"])
        for name in _FURTHER_FILES[:2] if self._is_of_tpc else ():
            if options[name] is not None:
                raise UserError(f"--{name} goes with a file of ITS tracks, and {self._path} has the TPC's")
        self._run.facts.label = options["label"] or self._run.facts.label
        self._outputs = _Outputs(context, truth, HISTOGRAM_FILE_NAME if self._feeder else NO_FILE)

    def timeframes(self) -> Timeframes:
        if not self._feeder:
            return
        options = self._context.options
        its, tpc, tree_name = None, None, options["treename"]
        its_clusters, tpc_tracks, tpc_clusters = (options[name] and Path(options[name]) for name in _FURTHER_FILES)
        if self._is_of_tpc:
            tpc = tpc_entries(self._path, tpc_clusters, tree_name)
        else:
            its = file_entries(self._path, self._truth, its_clusters, tree_name or "o2sim")
            tpc = tpc_entries(tpc_tracks, tpc_clusters) if tpc_tracks else None
        if tpc_clusters and not tpc:
            with ClusterFile(tpc_clusters) as file:
                for number in range(len(file)):
                    self._feeder.collector.add_tpc_clusters(file.read_counts(number))
        for timeframe in timeframes_of(its, tpc):
            with naming_timeframe(timing := timeframe.timing):
                for spec in self._context.spec.conditions if its else ():
                    self._feeder.set_condition(spec.binding, self._context.condition(spec.binding, timing))
                self._feeder.add(*timeframe)
            yield timing, {}

    def finish(self) -> None:
        self._outputs.write(self._run)


class _Outputs:
    """All that can go wrong with their options does so ahead of the first timeframe."""

    def __init__(self, context: Context, truth: TruthSource | None, default_outfile: str = HISTOGRAM_FILE_NAME) -> None:
        options = context.options
        paths = _output_paths(options, default_outfile)
        overlay, label, junit = options["overlay"], options["overlay-label"], options["junit"]
        if "page" not in paths and (overlay or junit):
            raise UserError(f"--{'overlay' if overlay else 'junit'} has no effect without a --page")
        if label and not overlay:
            raise UserError("--overlay-label has no effect without --overlay")
        self._overlays = [] if overlay is None else [_overlay(Path(overlay), label, truth, options.get("tpc-infile"))]
        self._cases = [] if junit is None else read_junit(Path(junit))
        self._context = context
        inputs = (Path(options[name]) for name in _INPUT_OPTIONS if options.get(name))
        context.note_input(*inputs, *truth.files if truth else ())
        self._staged = {name: context.stage_output(path, _KINDS[name]) for name, path in paths.items()}
        if "page" in paths:
            template()  # while the other devices start up

    def write(self, run: Run) -> None:
        provenance = self._context.provenance()
        self._name_by_tracker([run, *self._overlays])
        if provenance.cut:
            run.facts.label += f" (cut short: {provenance.cut})"
        log.info("%s QC: %s", run.detectors[0], _summary(run))
        for overlay in self._overlays:
            log.info("Overlaid, %s: %s", overlay.facts.label, _summary(overlay))
        verdict = judge(run)
        verdict.log()
        if path := self._staged.get("outfile"):
            write_run(path, run, provenance, verdict)
        if path := self._staged.get("verdict"):
            with writing(path):
                path.write_text(verdict.as_json())
        if path := self._staged.get("page"):
            with writing(path):
                page = render_page([run, *self._overlays], self._cases, provenance, verdict)
                path.write_bytes(page.encode(errors="replace"))

    def _name_by_tracker(self, runs: Sequence[Run]) -> None:
        """Where the trackers differ, they say more than the files' names."""
        files = (self._context.options.get(name) for name in ("infile", "overlay"))
        defaults = {_DEFAULT_LABEL, *(str(Path(name)) for name in files if name)}
        for run in runs if len({run.facts.tracker for run in runs}) > 1 else ():
            if run.facts.label in defaults:
                run.facts.label = run.facts.tracker


def _as_dropped(entry: TrackEntry) -> TrackEntry:
    frames, labels = entry.reconstruction.track_frames, None if entry.labels is None else entry.labels[:0]
    notes = Annotations(np.full(len(frames), FrameFlag.DROPPED, np.uint8), bz=entry.annotations.bz)
    return replace(entry, reconstruction=empty_reconstruction(frames, ITS_LAYERS), labels=labels, annotations=notes)


def _output_paths(options: Mapping[str, Any], default_outfile: str) -> dict[str, Path]:
    names = {"page": options["page"], "outfile": options["outfile"] or default_outfile, "verdict": options["verdict"]}
    paths = {option: in_directory(options["output-dir"], name) for option, name in names.items() if name != NO_FILE}
    if not paths:
        raise UserError("--page and --outfile leave nothing to write")
    return paths


def _truth(context: Context) -> TruthSource | None:
    if context.options["truth"] is None:
        return None
    from o2flow.simulation.truth_files import open_truth  # A run's start would wait for its tables of particles.

    return open_truth(Path(context.options["truth"]))


def _summary(run: Run) -> str:
    return ", ".join(f"{name} {value}" for name, value in key_figures(run).items() if value)


def _feeder_for(tracks: Path, truth: TruthSource | None) -> Feeder:
    with root_directory(tracks) as directory:
        return Feeder(Collector(str(tracks), truth, O2 if stored_format(directory) is None else O2FLOW))


def _overlay(path: Path, label: str | None, truth: TruthSource | None, tpc_clusters: str | None) -> Run:
    if is_run_file(path):
        run = read_run(path)
    else:
        run = (feeder := _feeder_for(path, truth)).collector.run
        tpc = tpc_entries(path, Path(tpc_clusters) if tpc_clusters else None) if has_tpc_tracks(path) else None
        for timeframe in timeframes_of(None if tpc else file_entries(path, truth), tpc):
            try:
                feeder.add(*timeframe)
            except UserError as error:
                raise UserError(
                    f"--overlay {path}: {error}. For a run of another sample, give its histogram file"
                ) from None
    run.facts.label = label or (str(path) if run.facts.label == _DEFAULT_LABEL else run.facts.label)
    return run
