"""Tells the tracker's user what is wrong with the detector: once for each fault, and in sum at the end."""

from o2flow.framework.log import log
from o2flow.its.report import Report, noise_warnings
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

    def add(self, tf_counter: int, report: Report) -> None:
        self._yield.add(report.track_yield)
        news = []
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

    def finish(self) -> None:
        """Fails if the timeframes together have given almost no tracks."""
        if self._noise_clusters:
            chips = len(self._noisy_chips)
            log.warning("In all, %d clusters on %d chip(s) were left out as noise", self._noise_clusters, chips)
        self._yield.check()
