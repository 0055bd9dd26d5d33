"""A directory of conditions: O2's one `<path>/snapshot.root` for each object, and the downloads cached beside it."""

import io
import os
from dataclasses import astuple, replace
from functools import cached_property
from pathlib import Path

from o2flow.errors import UserError
from o2flow.framework.conditions.downloads import SNAPSHOT, Download, Downloads, Listing
from o2flow.framework.conditions.objects import (
    EARLIEST,
    LATEST,
    Absence,
    ConditionObject,
    Validity,
    digest,
    no_time,
    not_found,
)
from o2flow.framework.declaring.specs import ConditionSpec
from o2flow.framework.log import log
from o2flow.io.access import reading
from o2flow.io.root.stored_file import StoredFile
from o2flow.messages.headers import NO_TIME

_ROOT_MAGIC = b"root"
_LISTED_SPANS = 5


class ObjectFile:
    """One that --condition-remap names, such as a simulation's o2sim_grpMagField.root. It holds at all times."""

    def __init__(self, path: Path) -> None:
        with reading(path):
            self._object = ConditionObject(path.read_bytes(), str(path), Validity())

    def find(self, timestamp: int, must_ask_server: bool = False) -> ConditionObject:
        return self._object


class ObjectDirectory:
    """All that a directory has for one path."""

    def __init__(self, directory: Path, spec: ConditionSpec, upload_bounds: str | None = None) -> None:
        """Without bounds, a download serves whichever it was asked with."""
        self._root, self._spec, self._upload_bounds = directory, spec, upload_bounds
        self._folder = directory / spec.path
        self._downloads = Downloads(self._folder)
        self._has_warned = False

    def check_exists(self, timestamp: int) -> None:
        if not self._downloads.list().stored_at:
            self._read_snapshot(timestamp)

    def find(self, timestamp: int, must_ask_server: bool = False) -> ConditionObject | Absence:
        """A snapshot serves wherever it is valid, and a download only where its server has vouched for it.

        Only an optional object may be absent, and one that is there and cannot be read is not.
        """
        listing, is_optional = self._downloads.list(), self._spec.optional
        if is_optional and self._lacks_snapshot() and not listing.stored_at and not listing.damaged:
            return Absence.between(str(self._folder))
        if not listing.stored_at and (timestamp == NO_TIME or not is_optional):
            self._read_snapshot(timestamp)  # its error says where objects come from
        if found := self._the_only_one(listing) if timestamp == NO_TIME else self._choose(timestamp, listing):
            return found
        if is_optional:
            return Absence.between(str(self._folder), *self._calm(timestamp, listing))
        spans = sorted({(span.valid_from, span.valid_until) for span in self._spans(listing)})
        raise not_found(self._spec.path, timestamp, f"{self._folder / SNAPSHOT} is valid only {_listed(spans)}")

    def likeliest(self, timestamp: int) -> tuple[ConditionObject | None, bool]:
        """The download that a server may spare itself to send again, and whether it has vouched for it at this time."""
        listing = self._downloads.list()
        if not (download := self._best_download(timestamp, listing)) or not (found := self._downloads.read(download)):
            return None, False
        return self._for_now(found, timestamp, listing), download.is_vouched_for(timestamp)

    def own_snapshot(self, timestamp: int) -> ConditionObject | None:
        """One that the user or O2 has put here, if it is valid."""
        return self._own_snapshot(timestamp, self._downloads.list())

    def store(self, found: ConditionObject) -> None:
        self._downloads.store(found, self._upload_bounds or "")

    def _own_snapshot(self, timestamp: int, listing: Listing) -> ConditionObject | None:
        if not self._has_own_snapshot(listing) or not self._snapshot_validity.is_valid_at(timestamp):
            return None
        return ConditionObject(self._read_snapshot(timestamp), str(self._folder / SNAPSHOT), self._snapshot_validity)

    def _choose(self, timestamp: int, listing: Listing) -> ConditionObject | None:
        """None if nothing here is valid."""
        download = self._best_download(timestamp, listing)
        if not download or not download.is_vouched_for(timestamp):
            own = self._own_snapshot(timestamp, listing)
            if listing.damaged or not (own or listing.stored_at or self._has_own_snapshot(listing)):
                raise self._damaged(timestamp)
            if own and (not download or _closeness(own.validity) >= _closeness(download.validity)):
                return self._for_now(own, timestamp, listing)
            if not download:
                return None
            self._check_unvouched(download, timestamp, listing)
        return self._for_now(self._read(download, timestamp), timestamp, listing)

    def _best_download(self, timestamp: int, listing: Listing) -> Download | None:
        def rank(each: Download) -> tuple[object, ...]:
            ties = not each.upload_bounds, each.version == 1, listing.stored_at[each]
            return each.is_vouched_for(timestamp), *_closeness(each.validity), *ties

        candidates = [each for each in listing.stored_at if self._upload_bounds in (None, each.upload_bounds)]
        return max((each for each in candidates if each.validity.is_valid_at(timestamp)), key=rank, default=None)

    def _check_unvouched(self, download: Download, timestamp: int, listing: Listing) -> None:
        """Version 1 has noted at most the server's limit. Within that it is a snapshot, for data that is not newer."""
        is_newer = timestamp > listing.stored_at[download] // 1_000_000
        if download.version > 1 or is_newer or not download.validity.is_good_at(timestamp):
            spans = [each.validity for each in listing.stored_at if each.is_vouched_for(each.validity.good_from)]
            known = _listed(sorted((span.good_from, span.good_until) for span in spans)) or "for other data"
            raise not_found(
                self._spec.path,
                timestamp,
                f"{self._folder} has the server's answer only {known}, and another object may hold at this time. "
                "Name the server with --condition-backend, or add this run with `o2flow snapshot`.",
            )
        if not self._has_warned:
            self._has_warned = True
            log.warning("o2flow 0.2.0 has cached %s, so its objects are taken as snapshots", self._folder)

    def _the_only_one(self, listing: Listing) -> ConditionObject:
        """For data without a time. The object is taken as it is, and its metadata is not even read."""
        by_content, has_own = {each.sha256: each for each in listing.stored_at}, self._has_own_snapshot(listing)
        if (count := len(by_content) + has_own) > 1:
            raise no_time(self._spec.path, f"{self._folder} has {count} objects")
        if listing.damaged or not count:
            raise self._damaged(NO_TIME)
        if has_own:
            return ConditionObject(self._read_snapshot(NO_TIME), str(self._folder / SNAPSHOT), Validity())
        return replace(self._read(by_content.popitem()[1], NO_TIME), validity=Validity())

    def _for_now(self, found: ConditionObject, timestamp: int, listing: Listing) -> ConditionObject:
        return replace(found, validity=found.validity.good_between(*self._calm(timestamp, listing)))

    def _calm(self, timestamp: int, listing: Listing) -> tuple[int, int]:
        """The span around this time in which nothing here begins or ends, and so the choice stays the same."""
        edges = [edge for span in self._spans(listing) for edge in astuple(span)]
        edges += [when // 1_000_000 + 1 for each, when in listing.stored_at.items() if each.version == 1]
        return (
            max((edge for edge in edges if edge <= timestamp), default=EARLIEST),
            min((edge for edge in edges if edge > timestamp), default=LATEST),
        )

    def _spans(self, listing: Listing) -> list[Validity]:
        own = [self._snapshot_validity] if self._has_own_snapshot(listing) else []
        return [*own, *(each.validity for each in listing.stored_at)]

    def _read(self, download: Download, timestamp: int) -> ConditionObject:
        if not (found := self._downloads.read(download)):
            raise self._damaged(timestamp)
        return found

    def _damaged(self, timestamp: int) -> UserError:
        return not_found(self._spec.path, timestamp, f"a file in {self._folder} is missing or damaged")

    def _lacks_snapshot(self) -> bool:
        try:
            (self._folder / SNAPSHOT).lstat()
        except OSError as error:
            return isinstance(error, FileNotFoundError | NotADirectoryError)
        return False

    def _has_own_snapshot(self, listing: Listing) -> bool:
        """Our link to a download, or a copy of that, has no metadata and must not pass for one that is always valid."""
        file = self._folder / SNAPSHOT
        if not os.access(file, os.F_OK) or (file.is_symlink() and len(file.readlink().stem) == len(digest(b""))):
            return False
        return not listing.stored_at or not (self._folder / f"{digest(self._read_snapshot(NO_TIME))}.root").exists()

    def _read_snapshot(self, timestamp: int) -> bytes:
        file = self._folder / SNAPSHOT
        try:
            return file.read_bytes()
        except OSError as error:
            reason = f"cannot read {file} ({error.strerror}). {self._advice()}"
            raise not_found(self._spec.path, timestamp, reason) from None

    @cached_property
    def _snapshot_validity(self) -> Validity:
        content = self._read_snapshot(NO_TIME)
        if not content.startswith(_ROOT_MAGIC):
            return Validity()
        try:
            meta = StoredFile.of_stream(io.BytesIO(content)).texts("ccdb_meta")
            start, end = int(meta.get("Valid-From", EARLIEST)), int(meta.get("Valid-Until", LATEST))
        except Exception as error:  # damage raises nearly any type
            raise UserError(
                f"Cannot read the validity of {self._folder / SNAPSHOT}: the file is cut short or damaged"
            ) from error
        return Validity(start, end, start, end)

    def _advice(self) -> str:
        lookalike = self._spec.lookalike
        if lookalike and os.access(self._root / lookalike.path / SNAPSHOT, os.F_OK):
            return lookalike.hint
        return "Name a snapshot or a server with --condition-backend file://DIR or http://HOST."


def _closeness(validity: Validity) -> tuple[int, int]:
    """A run's own object begins later, or ends sooner, than the default that it overlays."""
    return validity.valid_from, -validity.valid_until


def _listed(spans: list[tuple[int, int]]) -> str:
    shown = ", ".join(f"from {start} until {end}" for start, end in spans[:_LISTED_SPANS])
    return shown + " and later" * (len(spans) > _LISTED_SPANS)
