"""The cache's record of what servers have given for one path, and for which times."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple

import msgspec

from o2flow.framework.conditions.objects import LOOK_AHEAD_MS, ConditionObject, Validity, digest
from o2flow.framework.processes.whole_files import write_whole
from o2flow.io.access import writing

CACHE_VERSION = 2
SNAPSHOT = "snapshot.root"

_SUFFIX = ".download.json"


@dataclass(frozen=True)
class Download:
    """What O2 keeps in the file's ccdb_meta. Here the file stays as the server has sent it."""

    version: int
    sha256: str
    etag: str | None
    validity: Validity  # in version 1, its good part may be a guess
    upload_bounds: str  # an answer holds only for the --condition-not-before and -after that it was asked with

    def is_vouched_for(self, timestamp: int) -> bool:
        return self.version > 1 and self.validity.is_good_at(timestamp)

    @property
    def file_name(self) -> str:
        """A checksum of the record. That of version 1 covers only a part."""
        older = (self.sha256, self.etag, self.validity.valid_from, self.upload_bounds)
        text = repr(older) if self.version == 1 else json.dumps(asdict(self))
        return digest(text.encode())[:16] + _SUFFIX


class Listing(NamedTuple):
    stored_at: dict[Download, int]  # in ns since the epoch
    damaged: list[Path]


class Downloads:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def list(self) -> Listing:
        listing = Listing({}, [])
        for file in self._folder.glob(f"*{_SUFFIX}"):
            try:
                download = msgspec.convert(json.loads(file.read_bytes()), Download)
                if download.version not in (1, CACHE_VERSION) or download.file_name != file.name:
                    raise ValueError
                listing.stored_at[download] = file.stat().st_mtime_ns
            except FileNotFoundError:  # another run has joined it with a neighbour
                continue
            except (OSError, ValueError):
                listing.damaged.append(file)
        return listing

    def read(self, download: Download) -> ConditionObject | None:
        """None if its file is missing or damaged."""
        file = self._folder / f"{download.sha256}.root"
        with suppress(OSError):
            if digest(content := file.read_bytes()) == download.sha256:
                return ConditionObject(content, str(file), download.validity, download.etag)
        return None

    def store(self, found: ConditionObject, upload_bounds: str) -> None:
        """In this order, no reader meets a snapshot.root of ours without its validity."""
        new = Download(CACHE_VERSION, digest(found.content), found.etag, found.validity, upload_bounds)
        with writing(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
            if not self.read(new):
                write_whole(self._folder / f"{new.sha256}.root", found.content, kind=None)
            known, obsolete = [each for each in self.list().stored_at if each.upload_bounds == upload_bounds], []
            for old in known:
                if _adjoins(old, new):
                    spans = old.validity, new.validity
                    start, end = min(span.good_from for span in spans), max(span.good_until for span in spans)
                    new = replace(new, validity=new.validity.good_between(start, end))
                    obsolete.append(old)
                elif old.sha256 != new.sha256 and _is_hidden(old.validity, found.validity):
                    obsolete.append(old)
            if new not in known:
                write_whole(self._folder / new.file_name, json.dumps(asdict(new), indent=1), kind=None)
            for old in set(obsolete) - {new}:
                (self._folder / old.file_name).unlink(missing_ok=True)
        with suppress(OSError):  # an earlier snapshot.root stays
            (self._folder / SNAPSHOT).symlink_to(f"{new.sha256}.root")

    def exchange(self, old: Sequence[Download], new: Sequence[Download], contents: Mapping[str, bytes]) -> None:
        """For a caller that knows which records belong here. `contents` has, by checksum, the objects that are new."""
        for download in {each.sha256: each for each in new if each.sha256 in contents}.values():
            if not self.read(download):
                self._folder.mkdir(parents=True, exist_ok=True)
                write_whole(self._folder / f"{download.sha256}.root", contents[download.sha256], kind=None)
        listing = self.list()
        for download in set(new) - listing.stored_at.keys():
            write_whole(self._folder / download.file_name, json.dumps(asdict(download), indent=1), kind=None)
        for download in set(old) - set(new):
            (self._folder / download.file_name).unlink(missing_ok=True)
        unused = {each.sha256 for each in old} - {each.sha256 for each in self.list().stored_at}
        link = self._folder / SNAPSHOT
        if link.exists() and digest(link.read_bytes()) in unused:
            link.unlink()
        for checksum in unused:
            (self._folder / f"{checksum}.root").unlink(missing_ok=True)
        if longest := max(new, key=lambda each: each.validity.good_until - each.validity.good_from, default=None):
            with suppress(OSError):
                link.symlink_to(f"{longest.sha256}.root")


def _adjoins(old: Download, new: Download) -> bool:
    """Whether they are one upload, with no more time between them than the look-ahead bridges."""
    one, other = old.validity, new.validity
    is_same = replace(old, validity=one.good_between(other.good_from, other.good_until)) == new
    return is_same and max(one.good_from, other.good_from) - min(one.good_until, other.good_until) < LOOK_AHEAD_MS


def _is_hidden(old: Validity, new: Validity) -> bool:
    """The server has preferred the new upload where the old one is valid, and so does wherever both are."""
    return old.is_valid_at(new.good_from) and new.valid_from <= old.valid_from and old.valid_until <= new.valid_until
