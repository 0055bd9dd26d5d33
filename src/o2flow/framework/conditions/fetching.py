"""Asks servers when a run was, and for every object of a path that holds at some time of it."""

from collections.abc import Callable, Iterator, Mapping

from o2flow.errors import UserError
from o2flow.framework.conditions.http import Servers
from o2flow.framework.conditions.manifest import Stretch, Upload
from o2flow.framework.conditions.objects import RUN_RECORD_PATH, ConditionObject, digest, query_of
from o2flow.framework.conditions.settings import FILE_SCHEME, ConditionSettings
from o2flow.io.conditions.run_record import parse_run_record
from o2flow.io.names import for_log

RUN_INFORMATION_PATH = "RCT/Info/RunInformation"  # its "time" is the run's number

# By the first and last timeframe, by the trigger, and by the control system: O2 prefers them in this order.
_START_HEADERS, _END_HEADERS = ("STF", "SOX", "SOR"), ("ETF", "EOX", "EOR")
_LONGEST_RUN_MS = 14 * 24 * 3_600_000


class Fetcher:
    def __init__(
        self, settings: ConditionSettings, step: int, stored: Callable[[str, int], ConditionObject | None]
    ) -> None:
        """`stored` gives what an earlier snapshot has for a query and a time, which then need not travel again."""
        urls = {settings.backend, *settings.remapped.values()}
        for url in sorted(url for url in urls if url.startswith(FILE_SCHEME)):
            raise UserError(f"a snapshot is fetched from servers, and {url} is a folder")
        self._settings, self._step, self._stored = settings, step, stored
        self._servers = {url: Servers(url.split(","), settings) for url in urls}
        self._latest: dict[tuple[str, str | None], ConditionObject] = {}  # by query, and what was stored for its time
        self.contents: dict[str, bytes] = {}  # by checksum
        self.downloads: set[str] = set()  # the checksums of those that have travelled

    def url_of(self, path: str) -> str:
        return self._settings.remapped.get(path, self._settings.backend)

    def times_of_run(self, run: int) -> tuple[int, int, int]:
        """Its earliest start and its latest end by any record, and between them its middle as O2 takes it."""
        url = self.url_of(RUN_INFORMATION_PATH)
        if (headers := self._servers[url].describe(RUN_INFORMATION_PATH, run)) is None:
            raise UserError(f"{for_log(url)} knows no run {run}: it has no {RUN_INFORMATION_PATH} for it")
        starts, ends = _times(headers, _START_HEADERS), _times(headers, _END_HEADERS)
        if not starts:
            raise UserError(f"{RUN_INFORMATION_PATH} of run {run} has none of the times {', '.join(_START_HEADERS)}")
        if found := self.find(RUN_RECORD_PATH, run, (starts[0] + [*ends, *starts][0]) // 2):
            record = parse_run_record(found.content)
            if record.run == run:  # else it is the server's default
                starts, ends = starts + [record.start] * (record.start > 0), ends + [record.end] * (record.end > 0)
        if not ends:
            raise UserError(f"run {run} has no end yet. Name its CTFs in place of --run.")
        if not (starts[0] <= ends[0] and max(ends) - min(starts) < _LONGEST_RUN_MS):
            raise UserError(f"run {run} cannot have lasted from {min(starts)} to {max(ends)} ms, as the server says")
        return min(starts), (starts[0] + ends[0]) // 2, max(ends)

    def find(self, path: str, run: int, timestamp: int) -> ConditionObject | None:
        query, stored = query_of(path, run), self._stored(path, timestamp)
        latest = self._latest.get(key := (query, stored.location if stored else None))
        held = latest if latest and latest.validity.is_valid_at(timestamp) else stored
        if found := self._servers[self.url_of(path)].find(query, timestamp, held):
            self._latest[key] = found
            self.contents[digest(found.content)] = found.content
            if not held or found.content is not held.content:
                self.downloads.add(digest(found.content))
        return found

    def stretches(self, path: str, run: int, start: int, end: int) -> Iterator[Stretch]:
        while start < end:
            found = self.find(path, run, start)
            if found and found.validity.good_until > start + 1:
                stop = min(found.validity.good_until, end)
            else:
                stop = self._probe(path, run, _upload(found), start, end)
            yield Stretch(start, stop, _upload(found))
            start = stop

    def _probe(self, path: str, run: int, upload: Upload | None, start: int, end: int) -> int:
        """For an answer that does not say how long it holds. Another object that is met tells where it begins."""
        known, end = start + 1, min(end, upload.valid_until if upload else end)
        while known < end:
            time = min(known + self._step, end) - 1
            if (later := _upload(self.find(path, run, time))) == upload:
                known = time + 1
            elif later and later.valid_from >= known:
                end = later.valid_from
            else:
                raise UserError(f"the answers for {path} at {known - 1} and {time} contradict each other. Try again.")
        return known


def _upload(found: ConditionObject | None) -> Upload | None:
    if found is None:
        return None
    return Upload(digest(found.content), found.etag, found.validity.valid_from, found.validity.valid_until)


def _times(headers: Mapping[str, str], names: tuple[str, ...]) -> list[int]:
    """A time that is not known is left out, 0 or negative."""
    texts = [headers.get(name, "").strip() for name in names]
    return [int(text) for text in texts if text.isdecimal() and len(text) < 19 and int(text)]
