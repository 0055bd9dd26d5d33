"""NAME.provenance.json: the record of a file whose format has no room for one. Its checksum ties it to that file."""

import hashlib
import json
from pathlib import Path
from typing import Any

import xxhash

from o2flow.errors import FormatError
from o2flow.io.cut_files import warn_if_cut
from o2flow.io.provenance import Provenance

_SUFFIX = ".provenance.json"


def sidecar(path: Path) -> Path:
    return path.with_name(path.name + _SUFFIX)


def is_sidecar(name: str) -> bool:
    return name.endswith(_SUFFIX)


def sidecar_text(provenance: Provenance, kind: str, file: Path | None) -> str:
    """A file with checksums of its own is left out."""
    facts = {"kind": kind} | ({"bytes": file.stat().st_size, "xxh3": _checksum(file)} if file else {})
    return json.dumps(provenance.as_dict() | {"file": facts}, indent=1, default=str) + "\n"


def read_sidecar(path: Path) -> dict[str, Any] | None:
    """None if there is none, or if the file has been edited or replaced since. Raises FormatError for damage."""
    if not (place := next((each for each in map(sidecar, (path.resolve(), path)) if each.exists()), None)):
        return None
    try:
        record = dict(json.loads(place.read_bytes()))
        facts = dict(record.setdefault("file", {}))  # 0.2.0 has none
    except (ValueError, TypeError):
        raise FormatError(f"its {place.name} is damaged. Without that file, it is read unchecked") from None
    if "xxh3" in facts:
        if facts.get("bytes") != path.stat().st_size:
            return None
        if facts["xxh3"] != _checksum(path):
            raise FormatError(
                f"it is damaged (it does not match its checksum). If you have edited it, remove {place.name}"
            )
    return record


def check_by_sidecar(path: Path) -> None:
    warn_if_cut(path, (read_sidecar(path) or {}).get("cut"))


def _checksum(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, xxhash.xxh3_64).hexdigest()  # type: ignore[arg-type,unused-ignore]
