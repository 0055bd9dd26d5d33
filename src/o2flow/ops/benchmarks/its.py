"""`o2flow-benchmark its`: times the tracker on timeframes in host memory, as the tracker device runs it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import click

from o2flow.compute.backend import Backend
from o2flow.compute.host_memory import TakeMemory, in_a_map
from o2flow.compute.overlap import Finish
from o2flow.devices.common.options import BACKENDS
from o2flow.devices.its.conditions import ConditionsReader
from o2flow.devices.its.specs import TRACKER
from o2flow.framework.declaring.key_values import parse_key_values
from o2flow.its.idle_keys import idle_keys
from o2flow.its.records import Clusters, Conditions, Reconstruction
from o2flow.its.settings import Settings, make_settings
from o2flow.its.tracker import Tracker, open_tracker_backend, overlapping_trackers
from o2flow.ops.benchmarks.probe_workflows import command
from o2flow.ops.benchmarks.replay import Replay, benchmark_in_workflow
from o2flow.ops.benchmarks.timing import Figures, Outcome, benchmark
from o2flow.ops.benchmarks.workloads import join_frames, read_timeframes


def benchmark_its(options: Mapping[str, Any]) -> Figures:
    settings = make_settings(options["tracking_mode"], options["beam_type"], parse_key_values(options["key_values"]))
    if settings.needs_workflow:
        where = "outside the workflow" if options["in_workflow"] else "on a benchmark"
        click.echo(f"dropTFUponFailure, saveTimeBenchmarks and printMemory have no effect {where}", err=True)
    if settings.ignored_keys:
        click.echo(f"These keys have no meaning in o2flow: {', '.join(settings.ignored_keys)}", err=True)
    for key, reason in idle_keys(settings).items():
        click.echo(f"{key} has no effect: {reason}", err=True)
    settings = replace(settings, threads=options["threads"] or settings.threads)
    backend = open_tracker_backend(BACKENDS[options["gpu_device"]], settings)
    conditions = ConditionsReader(options["condition_backend"]).at()
    timeframes = read_timeframes(options["input_dir"], options["max_tf"])
    if options["repeat_frames"]:
        timeframes = [join_frames(timeframes, options["repeat_frames"])]
    figures = _time_tracker(backend, settings, conditions, timeframes, options["seconds"])
    if options["in_workflow"]:
        del backend  # The device needs its memory.
        figures |= benchmark_in_workflow(_replay(options, timeframes), figures, options["seconds"])
    return figures


def _time_tracker(
    backend: Backend, settings: Settings, conditions: Conditions, timeframes: Sequence[Clusters], seconds: float
) -> Figures:
    trackers = overlapping_trackers(backend, settings)
    trackers.set_up(lambda tracker: tracker.set_conditions(conditions))
    messages = [Clusters(one.compact.moved(in_a_map), in_a_map(one.patterns), one.frames) for one in timeframes]
    figures = benchmark(trackers, [partial(_start, clusters) for clusters in messages], seconds)
    return figures | {"timeframes": len(timeframes), "tracking_mode": settings.mode, "beam_type": settings.beam_type}


def _start(clusters: Clusters, tracker: Tracker) -> Finish[Outcome]:
    finish = tracker.start(clusters)

    def outcome(take_memory: TakeMemory) -> Outcome:
        result, report = finish(take_memory)
        counts = {"clusters": len(clusters.compact), "frames": len(clusters.frames)}
        counts |= {"vertices": len(result.vertices), "tracks": len(result.tracks), "slices": report.slices}
        counts |= {"bytes_in": _bytes_of(clusters), "bytes_out": _bytes_of(result)}
        return Outcome(report.milliseconds, counts)

    return outcome


def _bytes_of(messages: Clusters | Reconstruction) -> int:
    return sum(array.nbytes for array in vars(messages).values())


def _replay(options: Mapping[str, Any], timeframes: list[Clusters]) -> Replay:
    keys = [f"{group}.nThreads={options['threads']}" for group in ("ITSCATrackerParam", "ITSVertexerParam")]
    stage = command(
        "o2flow.workflows.its_reco:main",
        *("--clusters-from-upstream", "--disable-root-output"),
        *("--configKeyValues", ";".join([options["key_values"], *(keys if options["threads"] else ())])),
        *(
            f"--{name.replace('_', '-')}={options[name]}"
            for name in ("condition_backend", "beam_type", "tracking_mode", "gpu_device")
            if options[name] is not None
        ),
    )
    return Replay(TRACKER, stage, list(map(vars, timeframes)), {"tracks": "tracks", "vertices": "vertices"})
