"""The folder that `o2flow snapshot` fills: a cache that has the server's answer for every moment of its runs."""

import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from o2flow.errors import UserError
from o2flow.framework.conditions.downloads import CACHE_VERSION, Download, Downloads
from o2flow.framework.conditions.manifest import MANIFEST, Manifest, RunSpan, Stretch, read_manifest
from o2flow.framework.conditions.objects import ConditionObject, Validity
from o2flow.framework.processes.whole_files import lock, write_whole
from o2flow.io.access import writing
from o2flow.io.outputs import temporary_beside


class SnapshotFolder:
    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        with writing(folder):
            if folder.exists() and any(folder.iterdir()) and not (folder / MANIFEST).exists():
                raise UserError(f"{folder} has files that `o2flow snapshot` has not made. Name another folder with -o.")
        self._manifest = read_manifest(self._folder)
        self._read: dict[Download, ConditionObject | None] = {}

    def stored(self, path: str, timestamp: int) -> ConditionObject | None:
        """The object for this time, or else one of another run that is valid at it."""
        records = _records(self._manifest.objects.get(path, ()))
        valid = [each for each in records if each.validity.is_valid_at(timestamp)]
        if not (download := max(valid, key=lambda each: each.is_vouched_for(timestamp), default=None)):
            return None
        if download not in self._read:
            self._read[download] = Downloads(self._folder / path).read(download)
        return self._read[download]

    def add(self, runs: Sequence[RunSpan], objects: Mapping[str, list[Stretch]], contents: Mapping[str, bytes]) -> None:
        """A new folder appears whole. An old one is changed in the order of `objects`, and keeps its other times."""
        with writing(self._folder):
            if self._folder.exists():
                descriptor = os.open(self._folder, os.O_RDONLY)
                try:
                    if not lock(descriptor):
                        raise UserError(f"another `o2flow snapshot` is writing to {self._folder}. Try again.")
                    _write(self._folder, runs, objects, contents)
                finally:
                    os.close(descriptor)
            else:
                (temporary := temporary_beside(self._folder)).mkdir(parents=True)
                try:
                    _write(temporary, runs, objects, contents)
                    temporary.rename(self._folder)
                finally:
                    shutil.rmtree(temporary, ignore_errors=True)


def _write(
    folder: Path, runs: Sequence[RunSpan], objects: Mapping[str, list[Stretch]], contents: Mapping[str, bytes]
) -> None:
    old = read_manifest(folder)
    if not (folder / MANIFEST).exists():  # so that a rerun after a kill takes the folder for its own
        write_whole(folder / MANIFEST, str(old), kind=None)
    merged = dict(old.objects)
    for path, stretches in objects.items():
        earlier = old.objects.get(path, [])
        merged[path] = overlaid(earlier, stretches)
        Downloads(folder / path).exchange(_records(earlier), _records(merged[path]), contents)
    spans = sorted({*old.runs, *runs}, key=lambda span: (span.run, span.start, span.end))
    outdated = [each for each in spans if each not in runs and any(_includes(span, each) for span in runs)]
    if (new := Manifest(runs=[each for each in spans if each not in outdated], objects=merged)) != old:
        write_whole(folder / MANIFEST, str(new), kind=None)


def _includes(outer: RunSpan, inner: RunSpan) -> bool:
    return outer.run == inner.run and outer.start <= inner.start and inner.end <= outer.end


def overlaid(older: Iterable[Stretch], newer: Iterable[Stretch]) -> list[Stretch]:
    """In the order of time, with the newer ones on top, and with neighbours joined that have the same answer."""
    stretches = list(older)
    for top in newer:
        before = [replace(each, end=min(each.end, top.start)) for each in stretches if each.start < top.start]
        after = [replace(each, start=max(each.start, top.end)) for each in stretches if each.end > top.end]
        if before and (before[-1].end, before[-1].upload) == (top.start, top.upload):
            top = replace(top, start=before.pop().start)
        if after and (after[0].start, after[0].upload) == (top.end, top.upload):
            top = replace(top, end=after.pop(0).end)
        stretches = [*before, top, *after]
    return stretches


def _records(stretches: Iterable[Stretch]) -> list[Download]:
    return [
        Download(CACHE_VERSION, up.sha256, up.etag, Validity(up.valid_from, up.valid_until, each.start, each.end), "")
        for each in stretches
        if (up := each.upload)
    ]
