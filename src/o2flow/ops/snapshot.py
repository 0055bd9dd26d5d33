"""Fetches all the conditions that the built-in devices can ask for during some runs, and stores them in one go."""

import io
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from o2flow.ctf.file import CtfFile
from o2flow.devices.catalogue import ALL_CONDITIONS
from o2flow.devices.its.specs import TRACKER
from o2flow.errors import UserError
from o2flow.framework.conditions.fetching import RUN_INFORMATION_PATH, Fetcher
from o2flow.framework.conditions.manifest import RunSpan, Stretch
from o2flow.framework.conditions.objects import RUN_RECORD_PATH
from o2flow.framework.conditions.settings import ORBIT_RESET_SPEC, ConditionSettings, unused_remaps
from o2flow.framework.conditions.snapshot_folder import SnapshotFolder, overlaid
from o2flow.framework.conditions.sources import specs_by_path
from o2flow.framework.declaring.specs import ConditionSpec
from o2flow.io.access import reading
from o2flow.io.conditions.orbit_reset import parse_orbit_reset
from o2flow.io.input_lists import Inputs
from o2flow.io.names import for_log
from o2flow.io.root.reading import check_whole_root

_MARGIN_MS = 10_000  # a timeframe's orbit may place it a little outside the creation times, or the run's
_LATEST_DATE_MS = 4_102_444_800_000  # 2100
_LONGEST_GAP_MS = 3_600_000  # CTFs that lie further apart do not need the time between them


def take_snapshot(
    directory: Path,
    settings: ConditionSettings,
    runs: Sequence[int],
    ctfs: Sequence[str],
    file_regex: str,
    own_paths: Sequence[str],
    step: int,
    has_tpc: bool,
) -> Iterator[str]:
    """Yields the lines of its report as it goes. The folder is not touched before everything has arrived."""
    folder = SnapshotFolder(directory)
    fetcher, specs = Fetcher(settings, step, folder.stored), _specs(own_paths, has_tpc)
    for path in unused_remaps(settings, [*specs, RUN_INFORMATION_PATH]):
        yield f"No device asks for {path} of --condition-remap."
    needed = _times_of_ctfs(Inputs(ctfs, file_regex).names) if ctfs else {}
    for run in dict.fromkeys(runs):
        start, middle, end = fetcher.times_of_run(run)
        needed[_span(run, start, end)] = [middle]
    spans, objects = [], defaultdict[str, list[Stretch]](list)
    for span, times in needed.items():
        yield f"Run {span.run}, from {_date(span.start)} to {_date(span.end)} UTC:"
        for path, spec in specs.items():
            stretches = overlaid([], fetcher.stretches(path, span.run, span.start, span.end))
            _check(spec, stretches, times, fetcher, is_root=path not in own_paths)
            objects[path] += stretches
            yield f"  {path:{max(map(len, specs))}}  {_described(stretches, fetcher.contents)}"
        reset = fetcher.find(ORBIT_RESET_SPEC.path, span.run, times[len(times) // 2])
        spans.append(replace(span, orbit_reset=parse_orbit_reset(reset.content) if reset else None))
    # The required objects come last: without them, a run that has been stored only in part cannot be used.
    folder.add(spans, dict(reversed(objects.items())), fetcher.contents)
    downloaded = _size(sum(len(fetcher.contents[each]) for each in fetcher.downloads))
    yield f"Downloaded {len(fetcher.downloads)} of {len(fetcher.contents)} objects ({downloaded})."
    yield f"Use them with --condition-backend file://{directory.resolve()}"


def _specs(own_paths: Sequence[str], has_tpc: bool) -> dict[str, ConditionSpec]:
    """By path, with the required ones first: the user's own, and those that no tracking can do without."""
    for path in own_paths:
        if not all(re.fullmatch(r"\w[\w.-]*", part, re.ASCII) for part in path.split("/")):
            raise UserError(f"--also takes a CCDB path, such as {RUN_RECORD_PATH}, not '{path}'")
    own = [ConditionSpec(path, path) for path in own_paths]
    others = [replace(spec, optional=True) for spec in (*ALL_CONDITIONS, ConditionSpec("run", RUN_RECORD_PATH))]
    others = [spec for spec in others if has_tpc or not spec.path.startswith("TPC/")]
    specs = specs_by_path([*others, *TRACKER.conditions, *own])
    return dict(sorted(specs.items(), key=lambda item: (item[1].optional, item[0])))


def _times_of_ctfs(names: Sequence[str]) -> dict[RunSpan, list[int]]:
    by_run = defaultdict(set)
    for name in names:
        with CtfFile(name) as file:
            for entry in range(len(file)):
                if not 0 < (timing := file.timing(entry)).creation < _LATEST_DATE_MS:
                    raise UserError(f"entry {entry} of {for_log(name)} has no creation time. Name its run with --run.")
                by_run[timing.run_number].add(timing.creation)
    if not by_run:
        raise UserError("the CTF files have no timeframes")
    groups: list[tuple[int, list[int]]] = []
    for run, time in sorted((run, time) for run, times in by_run.items() for time in times):
        if not groups or groups[-1][0] != run or time - groups[-1][1][-1] > _LONGEST_GAP_MS:
            groups.append((run, []))
        groups[-1][1].append(time)
    return {_span(run, times[0], times[-1]): times for run, times in groups}


def _span(run: int, first: int, last: int) -> RunSpan:
    return RunSpan(run, max(first - _MARGIN_MS, 0), last + _MARGIN_MS)


def _check(spec: ConditionSpec, stretches: list[Stretch], times: list[int], fetcher: Fetcher, is_root: bool) -> None:
    for stretch in stretches:
        if stretch.upload and is_root:
            with reading(f"{spec.path} for {stretch.start}"):
                check_whole_root(io.BytesIO(fetcher.contents[stretch.upload.sha256]))
        if not stretch.upload and not spec.optional:
            for time in (time for time in times if stretch.start <= time < stretch.end):
                raise UserError(f"{for_log(fetcher.url_of(spec.path))} has no {spec.path} for {time}, which is needed")


def _described(stretches: list[Stretch], contents: Mapping[str, bytes]) -> str:
    if not (checksums := {each.upload.sha256 for each in stretches if each.upload}):
        return "absent"
    size = _size(sum(len(contents[each]) for each in checksums))
    gaps = sum(each.end - each.start for each in stretches if not each.upload)
    objects = "1 object" if len(checksums) == 1 else f"{len(checksums)} objects"
    return f"{objects}, {size}" + (f"; absent for {gaps / 1000:g} s" if gaps else "")


def _size(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{size / 1e3:.1f} kB"


def _date(milliseconds: int) -> str:
    return f"{datetime.fromtimestamp(min(milliseconds, _LATEST_DATE_MS) / 1000, UTC):%Y-%m-%d %H:%M:%S}"
