"""A directory of conditions: O2's one `<path>/snapshot.root` for each object, and the downloads cached beside it."""

import hashlib
import io
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

from o2flow.errors import UserError
from o2flow.files.access import writing
from o2flow.framework.conditions.objects import EARLIEST, LATEST, Absence, ConditionObject, Validity, not_found
from o2flow.framework.plain_data import rebuild
from o2flow.framework.specs import ConditionSpec
from o2flow.framework.whole_files import write_whole
from o2flow.messages.headers import NO_TIME

CACHE_VERSION = 1
_SNAPSHOT = "snapshot.root"
_DOWNLOADS = "*.download.json"
_ROOT_MAGIC = b"root"


@dataclass(frozen=True)
class _Download:
    """What O2 keeps in the file's ccdb_meta, which uproot cannot write."""

    version: int
    sha256: str
    etag: str | None
    validity: Validity
    upload_bounds: str  # an answer holds only for the --condition-not-before and -after that it was asked with


class ObjectDirectory:
    """All that a directory has for one path."""

    def __init__(self, directory: Path, spec: ConditionSpec, upload_bounds: str | None = None) -> None:
        """Without bounds, a download serves whichever it was asked with."""
        self._root, self._spec, self._upload_bounds = directory, spec, upload_bounds
        self._folder = directory / spec.path

    def check_exists(self, timestamp: int) -> None:
        if not self._downloads():
            self._read_snapshot(timestamp)

    def get(self, timestamp: int, must_ask_server: bool = False) -> ConditionObject:
        """Without a server, a download serves wherever it is valid."""
        if timestamp == NO_TIME:  # the object is taken as it is, and its metadata is not even read
            return ConditionObject(self._read_snapshot(timestamp), str(self._folder / _SNAPSHOT), Validity())
        found = list(self.valid_at(timestamp))
        if not found:
            self.check_exists(timestamp)
            spans = [download.validity for download in self._downloads()] or [self._snapshot_validity]
            listed = ", ".join(sorted({f"from {span.valid_from} until {span.valid_until}" for span in spans}))
            raise not_found(self._spec.path, timestamp, f"{self._folder / _SNAPSHOT} is valid only {listed}")
        return next((each for each in found if each.validity.is_good_at(timestamp)), found[0])

    def find(self, timestamp: int, must_ask_server: bool = False) -> ConditionObject | Absence:
        """For an optional object. One that is there and cannot be read is not absent."""
        if self._lacks_snapshot() and (timestamp == NO_TIME or not self._downloads()):
            return Absence.between(str(self._folder))
        if timestamp != NO_TIME:
            spans = self._spans()
            if not any(span.is_valid_at(timestamp) for span in spans):
                start = max((span.valid_until for span in spans if span.valid_until <= timestamp), default=EARLIEST)
                end = min((span.valid_from for span in spans if span.valid_from > timestamp), default=LATEST)
                return Absence.between(str(self._folder), start, end)
            if not any(self.valid_at(timestamp)):
                raise not_found(self._spec.path, timestamp, f"its file in {self._folder} is missing or damaged")
        return self.get(timestamp)

    def valid_at(self, timestamp: int) -> Iterator[ConditionObject]:
        """The latest download first. A damaged one is passed over."""
        downloads = self._downloads()
        for download in downloads:
            if self._upload_bounds in (None, download.upload_bounds) and download.validity.is_valid_at(timestamp):
                with suppress(OSError):
                    file = self._folder / f"{download.sha256}.root"
                    if _digest(content := file.read_bytes()) == download.sha256:
                        yield ConditionObject(content, str(file), download.validity, download.etag)
        if self._has_own_snapshot(downloads) and self._snapshot_validity.is_valid_at(timestamp):
            yield ConditionObject(
                self._read_snapshot(timestamp), str(self._folder / _SNAPSHOT), self._snapshot_validity
            )

    def store(self, found: ConditionObject) -> None:
        """In this order, no reader meets a snapshot.root of ours without its validity."""
        download = _Download(
            CACHE_VERSION, _digest(found.content), found.etag, found.validity, self._upload_bounds or ""
        )
        name = _digest(repr((download.sha256, found.etag, found.validity.valid_from, self._upload_bounds)).encode())
        with writing(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
        file = self._folder / f"{download.sha256}.root"
        write_whole(file, found.content)
        write_whole(self._folder / f"{name[:16]}.download.json", json.dumps(asdict(download), indent=1))
        with suppress(OSError):  # an earlier snapshot.root stays
            (self._folder / _SNAPSHOT).symlink_to(file.name)

    def _downloads(self) -> list[_Download]:
        dated = []
        for file in self._folder.glob(_DOWNLOADS):
            with suppress(OSError, ValueError, TypeError):
                download = rebuild(_Download, json.loads(file.read_bytes()))
                if download.version == CACHE_VERSION:
                    dated.append((file.stat().st_mtime_ns, download))
        return [download for _, download in sorted(dated, key=lambda pair: -pair[0])]

    def _lacks_snapshot(self) -> bool:
        try:
            (self._folder / _SNAPSHOT).lstat()
        except OSError as error:
            return isinstance(error, FileNotFoundError | NotADirectoryError)
        return False

    def _spans(self) -> list[Validity]:
        """Where the directory claims to have the object. What has lost its validity claims all times."""
        downloads = self._downloads()
        spans = [each.validity for each in downloads if self._upload_bounds in (None, each.upload_bounds)]
        if self._has_own_snapshot(downloads):
            spans.append(self._snapshot_validity)
        elif not downloads or len(downloads) < len(list(self._folder.glob(_DOWNLOADS))):
            spans.append(Validity())
        return spans

    def _has_own_snapshot(self, downloads: list[_Download]) -> bool:
        """Our link to a download has no metadata in it, and must not pass for an object that is always valid."""
        file = self._folder / _SNAPSHOT
        if not os.access(file, os.F_OK) or (file.is_symlink() and len(file.readlink().stem) == len(_digest(b""))):
            return False
        return not downloads or _digest(self._read_snapshot(NO_TIME)) not in [each.sha256 for each in downloads]

    def _read_snapshot(self, timestamp: int) -> bytes:
        file = self._folder / _SNAPSHOT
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
        import uproot  # takes half a second, and most runs have no time to check

        try:
            with uproot.open(io.BytesIO(content)) as file:
                meta = dict(file["ccdb_meta"]) if "ccdb_meta" in file else {}
            start, end = int(meta.get("Valid-From", EARLIEST)), int(meta.get("Valid-Until", LATEST))
        except Exception as error:  # uproot has no error type of its own for a damaged file
            raise UserError(
                f"Cannot read the validity of {self._folder / _SNAPSHOT}: the file is cut short or damaged"
            ) from error
        return Validity(start, end, start, end)

    def _advice(self) -> str:
        lookalike = self._spec.lookalike
        if lookalike and os.access(self._root / lookalike.path / _SNAPSHOT, os.F_OK):
            return lookalike.hint
        return "Name a snapshot or a server with --condition-backend file://DIR or http://HOST."


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
