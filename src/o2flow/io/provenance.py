"""What has made a file: the version, commands and settings. docs/reference/files.md says where each keeps it.

It has no time and no host, so that equal runs give equal records.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from o2flow.version import __version__

PROVENANCE_VERSION = 1


@dataclass(frozen=True)
class Provenance:
    commands: tuple[str, ...] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    cut: str | None = None  # why the file has only a part of its run

    def as_dict(self) -> dict[str, Any]:
        made_by = {"o2flow": __version__, "commands": list(self.commands), "settings": self.settings}
        return {"version": PROVENANCE_VERSION, **made_by, **({"cut": self.cut} if self.cut else {})}

    def __str__(self) -> str:
        return json.dumps(self.as_dict(), indent=1, default=str) + "\n"


VERSION_ONLY = Provenance()
