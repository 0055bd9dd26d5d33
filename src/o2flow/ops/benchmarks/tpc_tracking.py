"""`o2flow-benchmark tpc-tracking`: times the TPC's tracker on timeframes in host memory."""

import os
import statistics
import time
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np

from o2flow.compute.backend import Backend
from o2flow.compute.cpu import CpuBackend
from o2flow.compute.host_memory import TakeMemory, in_a_map
from o2flow.compute.overlap import Finish, Overlap
from o2flow.devices.common.options import BACKENDS
from o2flow.devices.tpc.specs import KEY_PREFIXES
from o2flow.devices.tpc.tracking_conditions import Standalone, TrackingConditionsSource
from o2flow.devices.tpc.tracking_conditions_specs import KEY_PREFIXES as DRIFT_PREFIXES
from o2flow.devices.tpc.tracking_conditions_specs import SHIFTS
from o2flow.devices.tpc.tracking_conditions_specs import check as check_drift_keys
from o2flow.errors import UserError
from o2flow.framework.conditions.settings import BACKEND_VARIABLE, FILE_SCHEME
from o2flow.framework.declaring.key_values import keys_beginning, parse_key_values
from o2flow.machine import all_cores
from o2flow.ops.benchmarks.tiling import tiled
from o2flow.ops.benchmarks.timing import Figures, Outcome, benchmark
from o2flow.ops.reco.survey import FIELD_FILE
from o2flow.simulation.sample import SimulationOptions, simulate
from o2flow.simulation.timeframes import Timeframe
from o2flow.tpc.backends import open_tpc_backend
from o2flow.tpc.cluster_order import in_order
from o2flow.tpc.clusters import CLUSTER, ClustersByRow, NativeClusters
from o2flow.tpc.files.cluster_file import CLUSTER_FILE_NAME, ClusterFile
from o2flow.tpc.keys import HOST_THREADS_KEY, THREADS_KEY, TRACKING_KEYS
from o2flow.tpc.settings import make_settings, tracking_settings
from o2flow.tpc.tracking.records import TpcTracks
from o2flow.tpc.tracking.tracker import Tracker, TrackingConditions
from o2flow.tpc.tracking.tuning import Tuning
from o2flow.tpc.tracking_field import field_for_tracking

DEFAULT_CLUSTERS = 4_000_000  # At most so many are simulated, and more are copies.
_NEED_INPUT = ("max_tf", "condition_backend", "tpc_shifts")
_CLUSTERS_PER_COLLISION = {"PbPb": 150_000, "pp": 2400}
_FEWEST_COLLISIONS = 8  # A Pb-Pb collision's size varies so much that fewer say little.
_DEVICE_PASSES = 3


def benchmark_tpc_tracking(options: Mapping[str, Any]) -> Figures:
    keys, folder, clusters = parse_key_values(options["key_values"]), options["input_dir"], options["clusters"]
    of_tracker, of_drift = keys_beginning(KEY_PREFIXES, keys), keys_beginning(DRIFT_PREFIXES, keys)
    for key in keys.keys() - of_tracker.keys() - of_drift.keys():
        raise UserError(f"{key} is no key of the TPC's tracker")
    settings, tracking = make_settings(BACKENDS[options["gpu_device"]], of_tracker), tracking_settings(of_tracker)
    if ignored := [key for key in (*settings.ignored_keys, *check_drift_keys({}, keys)) if key not in TRACKING_KEYS]:
        click.echo(f"These keys have no effect here: {', '.join(ignored)}", err=True)
    threads = options["threads"] or (settings.threads if keys.keys() & {THREADS_KEY, HOST_THREADS_KEY} else 1)
    backend = open_tpc_backend(replace(settings, threads=threads), 0)
    if folder:
        timeframes = read_sorted(folder, options["max_tf"])
        conditions = conditions_for(folder, options["condition_backend"], options["tpc_shifts"], keys)
    else:
        given = [f"--{name.replace('_', '-')}" for name in _NEED_INPUT if options[name] is not None]
        for name in (*given, *of_drift):
            raise UserError(f"{name} needs --input-dir")
        sample, conditions = simulated_sample(clusters := DEFAULT_CLUSTERS if clusters is None else clusters)
        timeframes = [sample]
    if clusters is not None:
        timeframes = [tiled(each, clusters) for each in timeframes]
    field = field_for_tracking(conditions.field, settings.conditions.bz, tracking.has_uniform_field)
    conditions, tuning = replace(conditions, field=field), tracking.tuning(field.central)
    figures = time_tpc_tracker(backend, conditions, timeframes, options["seconds"], tuning)
    return figures | {
        "field_kg": round(field.central, 4),
        "corrects_distortions": bool(conditions.correction),
    }


def conditions_for(
    folder: Path, url: str | None = None, shifts: Path | None = None, keys: Mapping[str, str] | None = None
) -> TrackingConditions:
    """As `o2flow reco` finds them. The folder's file of the field is enough."""
    if not (url or os.environ.get(BACKEND_VARIABLE)) and (folder / "ccdb").is_dir():
        url = f"{FILE_SCHEME}{folder / 'ccdb'}"
    field_file = folder / FIELD_FILE if (folder / FIELD_FILE).exists() else None
    return TrackingConditionsSource(Standalone(url, {SHIFTS.name: shifts}, keys, field_file)).at()


def time_tpc_tracker(
    backend: Backend,
    conditions: TrackingConditions,
    timeframes: Sequence[NativeClusters],
    seconds: float,
    tuning: Tuning = Tuning(),  # noqa: B008
) -> Figures:
    """The clusters are sorted, and lie in memory maps. The checksum is that of the last timeframe's tracks."""
    tracker, latest = Tracker(backend, tuning), list[TpcTracks]()
    tracker.set_conditions(conditions)

    def start(native: NativeClusters, tracker: Tracker) -> Finish[Outcome]:
        def outcome(take_memory: TakeMemory) -> Outcome:
            tracks, report = tracker.track(native, take_memory)
            latest[:] = [tracks]
            counts = {"clusters": report.clusters, "tracks": report.tracks, "attached_clusters": report.attached}
            counts |= {"slices": report.slices, "bytes_in": native.message.nbytes}
            return Outcome(
                report.milliseconds, counts | {"bytes_out": sum(each.nbytes for each in vars(tracks).values())}
            )

        return outcome

    figures = benchmark(
        Overlap(backend, lambda _: tracker, depth=1), [partial(start, each) for each in timeframes], seconds
    )
    figures |= {"timeframes": len(timeframes), "checksum": checksum(latest[0])}
    if backend.kind == "CPU" or figures["slices"] > 1:
        return figures
    return figures | {"device_ms": round(statistics.mean(device_ms(tracker, each) for each in timeframes), 3)}


def device_ms(tracker: Tracker, native: NativeClusters) -> float:
    """From clusters on the device, as the decoder leaves them, to tracks there."""
    clusters = ClustersByRow(native.counts, tracker.backend.upload_lasting(native.clusters), native.conditions)
    tracker.backend.wait()
    passes = []
    for _ in range(_DEVICE_PASSES):
        start = time.perf_counter()
        with tracker.on_device(clusters):
            tracker.backend.wait()
        passes.append(1000 * (time.perf_counter() - start))
    return statistics.median(passes)


def checksum(tracks: TpcTracks) -> str:
    total = 0
    for values in (*(column for block in tracks.table.blocks() for column in block), tracks.clusters, tracks.rows):
        total = zlib.crc32(values, total)
    return f"{total:08x}"


def read_sorted(folder: Path, most: int | None = None) -> list[NativeClusters]:
    with ClusterFile(folder / CLUSTER_FILE_NAME) as file:
        if len(file) == 0:
            raise UserError(f"{file.path} holds no timeframe")
        return [_sorted(file.read(entry)[0]) for entry in range(len(file))[:most]]


def simulated_sample(clusters: int) -> tuple[NativeClusters, TrackingConditions]:
    """To be repeated up to that number. A small one has pp collisions."""
    beam_type = "PbPb" if clusters >= _FEWEST_COLLISIONS * _CLUSTERS_PER_COLLISION["PbPb"] else "pp"
    events = max(min(clusters, DEFAULT_CLUSTERS) // _CLUSTERS_PER_COLLISION[beam_type], 1)
    sample = simulate(SimulationOptions(beam_type=beam_type, events=events, tpc=True, current=-30_000))
    (timeframe,) = sample.timeframes
    assert isinstance(timeframe, Timeframe) and timeframe.tpc and sample.tpc
    return timeframe.tpc.clusters, TrackingConditions(*sample.tpc)


def _sorted(native: NativeClusters) -> NativeClusters:
    with in_order(CpuBackend(all_cores()), native) as ordered:
        native.clusters[:] = np.asarray(ordered.clusters.clusters).view(CLUSTER)
    return NativeClusters(in_a_map(native.message))
