"""What `o2flow snapshot` has put into a folder: the runs, and the server's answer for each stretch of their time."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated

import msgspec

from o2flow.errors import FormatError
from o2flow.framework.conditions.objects import LATEST
from o2flow.io.access import reading

MANIFEST = "o2flow-snapshot.json"
_VERSION = 1


@dataclass(frozen=True)
class RunSpan:
    """In ms, with the start and without the end."""

    run: int
    start: int
    end: int
    orbit_reset: Annotated[int, msgspec.Meta(ge=0, le=LATEST)] | None = None  # in µs


@dataclass(frozen=True)
class Upload:
    sha256: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]  # it names a file
    etag: str | None
    valid_from: int
    valid_until: int


@dataclass(frozen=True)
class Stretch:
    start: int
    end: int
    upload: Upload | None  # None where the server has no object


@dataclass(frozen=True)
class Manifest:
    version: int = _VERSION
    runs: list[RunSpan] = field(default_factory=list)
    objects: dict[str, list[Stretch]] = field(default_factory=dict)  # by path, in the order of time

    def __str__(self) -> str:
        return json.dumps(asdict(self), indent=1) + "\n"


def read_manifest(folder: Path) -> Manifest:
    """An empty one if the folder has none."""
    if not (file := folder / MANIFEST).exists():
        return Manifest()
    with reading(file):
        if (version := (stored := json.loads(file.read_bytes()))["version"]) != _VERSION:
            raise FormatError(f"it has version {version}, and this o2flow reads version {_VERSION}")
        return msgspec.convert(stored, Manifest)
