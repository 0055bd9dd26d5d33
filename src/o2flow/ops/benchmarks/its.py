"""`o2flow-benchmark its`: times the tracker on timeframes in host memory, as the tracker device runs it."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import click

from o2flow.compute.backend import Backend
from o2flow.compute.host_memory import HostBuffer, TakeMemory, in_a_map
from o2flow.compute.overlap import Finish
from o2flow.devices.common.options import BACKENDS
from o2flow.devices.its.clusterer_conditions import make_clusterer
from o2flow.devices.its.clustering_specs import CLUSTERER
from o2flow.devices.its.conditions import ConditionsReader
from o2flow.devices.its.decoded_output import as_digit_messages
from o2flow.devices.its.specs import TRACKER
from o2flow.framework.conditions.contents import ConditionContents
from o2flow.framework.declaring.key_values import parse_key_values
from o2flow.its.clustering.clusterer import Clusterer
from o2flow.its.clustering.settings import SQUASHING
from o2flow.its.idle_keys import idle_keys
from o2flow.its.records import Clusters, Conditions, Reconstruction
from o2flow.its.settings import CLUSTERER as CLUSTERER_GROUP
from o2flow.its.settings import Settings, make_settings
from o2flow.its.tracker import Tracker, open_tracker_backend, overlapping_trackers
from o2flow.ops.benchmarks.probe_workflows import command
from o2flow.ops.benchmarks.replay import Replay, benchmark_in_workflow
from o2flow.ops.benchmarks.timing import Figures, Outcome, benchmark
from o2flow.ops.benchmarks.workloads import join_frames, read_timeframes

_Start = Callable[[Clusters, Tracker], Finish[Outcome]]


def benchmark_its(options: Mapping[str, Any]) -> Figures:
    keys = (SQUASHING if options["cluster_anew"] else {}) | parse_key_values(options["key_values"])
    own_keys = {key: keys[key] for key in keys if not (options["cluster_anew"] and key.startswith(CLUSTERER_GROUP))}
    settings = make_settings(options["tracking_mode"], options["beam_type"], own_keys)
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
    start = _clustering_first(options["condition_backend"], keys) if options["cluster_anew"] else _start
    figures = _time_tracker(backend, settings, conditions, timeframes, start, options["seconds"])
    if options["in_workflow"]:
        del backend, start  # The device needs their memory.
        figures |= benchmark_in_workflow(_replay(options, keys, timeframes), figures, options["seconds"])
    return figures


def _time_tracker(
    backend: Backend,
    settings: Settings,
    conditions: Conditions,
    timeframes: Sequence[Clusters],
    start: _Start,
    seconds: float,
) -> Figures:
    trackers = overlapping_trackers(backend, settings)
    trackers.set_up(lambda tracker: tracker.set_conditions(conditions))
    messages = [Clusters(one.compact.moved(in_a_map), in_a_map(one.patterns), one.frames) for one in timeframes]
    figures = benchmark(trackers, [partial(start, clusters) for clusters in messages], seconds)
    beam_type = trackers.start(lambda tracker: lambda _: tracker.job(messages[0]).beam_type.name)(backend.host_bytes)
    return figures | {"timeframes": len(timeframes), "tracking_mode": settings.mode, "beam_type": beam_type}


def _start(clusters: Clusters, tracker: Tracker) -> Finish[Outcome]:
    finish = tracker.start(clusters)

    def outcome(take_memory: TakeMemory) -> Outcome:
        result, report = finish(take_memory)
        counts = {"clusters": len(clusters.compact), "frames": len(clusters.frames)}
        counts |= {"vertices": len(result.vertices), "tracks": len(result.tracks), "slices": report.slices}
        counts |= {"bytes_in": _bytes_of(clusters), "bytes_out": _bytes_of(result)}
        return Outcome(report.milliseconds, counts)

    return outcome


def _clustering_first(url: str | None, keys: Mapping[str, str]) -> _Start:
    """As between the two devices, the new clusters pass through the host's memory."""
    contents = ConditionContents(url, CLUSTERER.conditions).at()

    @cache
    def clusterer_for(tracker: Tracker) -> tuple[Clusterer, HostBuffer]:
        return make_clusterer(tracker.backend.twin(), contents, keys), HostBuffer()

    def start(stored: Clusters, tracker: Tracker) -> Finish[Outcome]:
        (clusterer, room), began = clusterer_for(tracker), time.perf_counter()
        clusters = clusterer.start(stored)(room.take).clusters
        stage = {"clustering": 1000 * (time.perf_counter() - began)}
        counts = {"stored_clusters": len(stored.compact), "clusterer_pool_mb": clusterer.backend.pool.capacity / 1e6}
        finish = _start(clusters, tracker)

        def outcome(take_memory: TakeMemory) -> Outcome:
            tracked = finish(take_memory)
            return Outcome({**stage, **tracked.stages}, {**counts, **tracked.counts})

        return outcome

    return start


def _bytes_of(messages: Clusters | Reconstruction) -> int:
    return sum(array.nbytes for array in vars(messages).values())


def _replay(options: Mapping[str, Any], keys: dict[str, str], timeframes: list[Clusters]) -> Replay:
    threads = options["threads"]
    if threads:
        keys = keys | {f"{group}.nThreads": threads for group in ("ITSCATrackerParam", "ITSVertexerParam")}
    anew = ("--digits-from-upstream", "--nthreads", threads or 1)
    stage = command(
        "o2flow.workflows.its_reco:main",
        *(anew if options["cluster_anew"] else ["--clusters-from-upstream"]),
        *("--disable-root-output", "--configKeyValues", ";".join(f"{key}={value}" for key, value in keys.items())),
        *(
            f"--{name.replace('_', '-')}={options[name]}"
            for name in ("condition_backend", "beam_type", "tracking_mode", "gpu_device")
            if options[name] is not None
        ),
    )
    figures = {"tracks": "tracks", "vertices": "vertices"}
    if options["cluster_anew"]:
        return Replay(TRACKER, stage, list(map(as_digit_messages, timeframes)), figures, CLUSTERER)
    return Replay(TRACKER, stage, list(map(vars, timeframes)), figures)
