"""A directory of conditions: one `<path>/snapshot.root` for each object."""

import io
import os
import time
from pathlib import Path

from o2flow.errors import UserError
from o2flow.framework.specs import ConditionSpec
from o2flow.messages.headers import NO_TIME, Condition

_SCHEME = "file://"
_ROOT_MAGIC = b"root"
_ALWAYS = (-(2**63), 2**63 - 1)


def snapshot_directory(url: str | None) -> str:
    """The absolute directory that --condition-backend stands for."""
    if url is None:
        return str(Path(os.environ.get("ALICEO2_CCDB_LOCALCACHE") or "ccdb").resolve())
    if url.startswith(("http://", "https://")):
        raise UserError(f"--condition-backend {url} is not supported: conditions come from a snapshot, file://DIR")
    if not url.startswith(_SCHEME) or url == _SCHEME:
        raise UserError(f"--condition-backend must have the form file://DIR, not '{url}'")
    return str(Path(url.removeprefix(_SCHEME)).resolve())


def normal_url(url: str) -> str:
    """One spelling for each directory, so that stages which mean the same agree."""
    return _SCHEME + snapshot_directory(url)


class SnapshotObject:
    def __init__(self, directory: Path, spec: ConditionSpec, start_time: int) -> None:
        self._path = spec.path
        self._file = _file(directory, spec.path)
        try:
            self.content = self._file.read_bytes()
        except OSError as error:
            reason = f"cannot read {self._file} ({error.strerror}). {_advice(directory, spec)}"
            raise self._not_found(start_time, reason) from None

    def header_at(self, timestamp: int) -> Condition:
        """Without a time the object is taken as it is, and its metadata is not even read."""
        start, end = _ALWAYS if timestamp == NO_TIME else self._validity()
        if not start <= timestamp < end:
            raise self._not_found(timestamp, f"{self._file} is valid only from {start} until {end}")
        return Condition(self._path, str(self._file), start, end)

    def _validity(self) -> tuple[int, int]:
        if not self.content.startswith(_ROOT_MAGIC):
            return _ALWAYS
        import uproot  # takes half a second, and most runs have no time to check

        try:
            with uproot.open(io.BytesIO(self.content)) as file:
                meta = dict(file["ccdb_meta"]) if "ccdb_meta" in file else {}
            return int(meta.get("Valid-From", _ALWAYS[0])), int(meta.get("Valid-Until", _ALWAYS[1]))
        except Exception as error:  # uproot has no error type of its own for a damaged file
            raise UserError(f"Cannot read the validity of {self._file}: the file is cut short or damaged") from error

    def _not_found(self, timestamp: int, reason: str) -> UserError:
        shown_time = time.time_ns() // 1_000_000 if timestamp == NO_TIME else timestamp
        return UserError(f"Unable to find object {self._path}/{shown_time}: {reason}")


def _file(directory: Path, path: str) -> Path:
    return directory / path / "snapshot.root"


def _advice(directory: Path, spec: ConditionSpec) -> str:
    if spec.lookalike and os.access(_file(directory, spec.lookalike.path), os.F_OK):
        return spec.lookalike.hint
    return "Name the snapshot with --condition-backend file://DIR."
