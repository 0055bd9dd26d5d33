"""Tells the tracker's user how the run was taken and what is wrong with it: when that is new, and in sum."""

from collections import Counter

from o2flow.framework.log import log
from o2flow.its.report import SKIPPED_FRAMES, Report, noise_warnings
from o2flow.its.settings import Settings
from o2flow.its.track_yield import RunYield

_NOTABLE_CHANGE = 0.2  # In the share of the tracks that cross a layer's dead part.


class HealthLog:
    def __init__(self, settings: Settings) -> None:
        self._yield = RunYield(settings)
        self._dead_shares: dict[int, float] = {}
        self._noisy_chips: set[int] = set()
        self._noise_clusters = 0
        self._has_blamed_keys = False
        self._run_facts: list[str] = []
        self._frame_faults: set[str] = set()
        self._skipped_frames: Counter[str] = Counter()
        self._in_no_frame = self._repeats = 0
        self._has_vertexer = settings.has_vertexer

    def add(self, tf_counter: int, report: Report) -> None:
        self._yield.add(report.track_yield)
        facts = report.run_facts(self._has_vertexer)
        for fact in facts:
            if fact not in self._run_facts:
                log.info("From timeframe %d on, %s", tf_counter, fact)
        self._run_facts = facts
        news = self._new_frame_faults(report)
        for part in report.dead_parts:
            if abs(part.share - self._dead_shares.get(part.layer, -1)) > _NOTABLE_CHANGE:
                self._dead_shares[part.layer] = part.share
                news.append(str(part))
        if len(report.noise):
            self._noise_clusters += int(report.noise["clusters"].sum())
            if not self._noisy_chips.issuperset(chips := report.noise["chip"].tolist()):
                self._noisy_chips.update(chips)
                news += noise_warnings(report.noise)
        if not self._has_blamed_keys and (of_keys := report.key_warnings()):
            self._has_blamed_keys = True
            news += of_keys
        for line in news:
            log.warning("Timeframe %d: %s", tf_counter, line)

    def _new_frame_faults(self, report: Report) -> list[str]:
        self._repeats += report.repeats
        self._in_no_frame += report.in_no_frame
        self._skipped_frames.update({fault: len(report.frames_with(flag)) for flag, fault in SKIPPED_FRAMES.items()})
        news = {kind: text for kind, text in report.frame_warnings().items() if kind not in self._frame_faults}
        self._frame_faults.update(news)
        return list(news.values())

    def finish(self) -> None:
        """Fails if the timeframes together have given almost no tracks."""
        if self._noise_clusters:
            chips = len(self._noisy_chips)
            log.warning("In all, %d clusters on %d chip(s) were left out as noise", self._noise_clusters, chips)
        if self._repeats:
            log.info("In all, %d clusters were left out as repeats", self._repeats)
        for fault, count in (+self._skipped_frames).items():
            log.warning("In all, %d readout frame(s) with %s were skipped", count, fault)
        if self._in_no_frame:
            log.warning("In all, %d clusters lay in no readout frame, and were left out", self._in_no_frame)
        self._yield.check()
