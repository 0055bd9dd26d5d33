"""What the tracker's device tells its user: at the start, and for each timeframe."""

import json
from pathlib import Path

from o2flow.compute.backend import Backend
from o2flow.compute.launches import LaunchShape
from o2flow.compute.overlap import Overlap
from o2flow.framework.log import log
from o2flow.io.access import writing
from o2flow.its.finding.iterations import GPU
from o2flow.its.idle_keys import conditions_warnings, idle_keys
from o2flow.its.records import Conditions
from o2flow.its.report import Report
from o2flow.its.settings import Settings
from o2flow.its.tracker import Tracker

TIMES_FILE, TIMES_VERSION = Path("its_time_benchmarks.txt"), 1


def log_start(settings: Settings, backend: Backend, host: str | None) -> None:
    """`host` is the device that lends the back end."""
    log.info("ITSTracker runs in %s mode on %s", settings.mode, backend.description)
    log.info("Its iterations: %s", ", ".join(f"{n} {one.name}" for n, one in enumerate(settings.iterations)))
    for key, reason in idle_keys(settings).items():
        log.warning("%s has no effect: %s", key, reason)
    if backend.kind == "CPU":
        if any(key.startswith(GPU) for key in settings.given_keys):
            log.info("The keys of ITSGpuTrackingParam have no effect on a CPU")
        return
    if settings.threads > 1:
        log.info("nThreads has no effect on a GPU")

    def describe(shape: LaunchShape) -> str:
        default = backend.default_shape
        return f"{shape.blocks or f'up to {default.blocks}'} x {shape.threads or default.threads}"

    log.info("ITSTracker uses %d stream(s), %s", backend.streams, f"borrowed from {host}" if host else "its own")
    for number, iteration in enumerate(settings.iterations):
        stages = ", ".join(f"{stage} {describe(shape)}" for stage, shape in iteration.launches.items())
        log.info("Blocks x threads in iteration %d: %s", number, stages)
    log.info("Blocks x threads of the other kernels: %s", describe(settings.launch))


def log_conditions(conditions: Conditions, settings: Settings) -> None:
    log.info("ITSTracker fits in a field of Bz = %.5g kG", conditions.bz)
    for text in conditions_warnings(settings, conditions):
        log.warning("%s", text)


def log_timeframe(tf_counter: int, report: Report, settings: Settings, trackers: Overlap[Tracker]) -> None:
    lines = report.lines(settings.mask.seed)
    if report.slices > 1:
        lines.append(f" - The timeframe was cut into {report.slices} slices of readout frames")
    if settings.prints_memory:
        peak = sum(backend.pool.peak for backend in trackers.backends)
        limit = f"{trackers.limit / 1e6:.1f} MB" if trackers.limit else "none"
        lines.append(f" - Memory pool: at most {peak / 1e6:.1f} MB used so far; limit: {limit}")
    lines.append(
        f"=== TimeFrame {tf_counter} processing completed in: {report.total_milliseconds:.2f} ms "
        f"using {trackers.backends[0].threads} thread(s) ==="
    )
    log.info("%s", "\n".join(lines))  # One write.
    if report.error:
        log.error("Timeframe %d: %s", tf_counter, report.error)
    if settings.saves_times:
        times = {"version": TIMES_VERSION, "tfCounter": tf_counter, "ms": report.milliseconds}
        with writing(TIMES_FILE), TIMES_FILE.open("a") as file:
            file.write(json.dumps(times) + "\n")
