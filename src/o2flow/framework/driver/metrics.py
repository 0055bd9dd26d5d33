"""--resources-monitoring: samples of every process, in performanceMetrics.json."""

import json
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

from o2flow.errors import UserError
from o2flow.framework.declaring.common_options import MONITORING, MONITORING_DUMP
from o2flow.framework.driver.fleet import Fleet
from o2flow.framework.driver.sampling import sample_processes
from o2flow.framework.log import log
from o2flow.framework.planning.recorded_settings import provenance_of
from o2flow.framework.processes.whole_files import write_whole
from o2flow.io.kinds import METRICS

METRICS_FILE = Path("performanceMetrics.json")
METRICS_VERSION = 1


class Metrics:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._interval, self._dump_interval = (fleet.plan.configuration[each] for each in (MONITORING, MONITORING_DUMP))
        self._next_sample, self._last_dump = time.monotonic(), time.monotonic()
        self._series: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))

    def tick(self) -> None:
        now = time.monotonic()
        if self._interval and now >= self._next_sample:
            self._next_sample = max(self._next_sample + self._interval, now)
            for name, sample in sample_processes(self._fleet).items():
                for metric, value in {"timestamp": time.time_ns() // 1_000_000, **sample._asdict()}.items():
                    self._series[name][metric].append(value)
        if self._dump_interval and now - self._last_dump >= self._dump_interval:
            self._last_dump = now
            self.write()

    def write(self) -> None:
        """The data matters more than its metrics, so a failure here does not end the run."""
        if self._interval and self._fleet.board.heading.may_start:
            provenance = provenance_of(self._fleet.plan).as_dict()
            content = {"version": METRICS_VERSION, "devices": self._series, "provenance": provenance}
            try:
                write_whole(METRICS_FILE, json.dumps(content) + "\n", METRICS)
            except UserError as error:
                log.error("%s", error)
