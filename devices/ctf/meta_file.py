"""O2's description of a closed file, which tells the tool that moves it to storage that it is there."""

import hashlib
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from o2flow.io.access import reading
from o2flow.messages.headers import Timing

META_SUFFIX = ".done"

_PIECE_BYTES = 16 << 20


def meta_text(
    final: Path, size: int, timings: Sequence[Timing], detectors: Sequence[str], is_urgent: bool, md5: str | None
) -> str:
    """The period and the type are O2's for a run that no control system has started."""
    lines = {
        "LHCPeriod": time.strftime("%b", time.gmtime()).upper(),
        "run": timings[0].run_number,
        "lurl": final,
        "type": "other",
        "ctime": time.time_ns() // 1_000_000,
        "size": size,
        "md5": md5,
        "priority": "high" if is_urgent else "low",
        "det_composition": ",".join(detectors) or None,
        "TFOrbits": ",".join(str(timing.first_orbit) for timing in timings),
    }
    return "".join(f"{key}: {value}\n" for key, value in lines.items() if value is not None)


def md5_of(path: Path, show_life: Callable[[], object]) -> str:
    digest = hashlib.md5(usedforsecurity=False)
    with reading(path), path.open("rb") as stream:
        while piece := stream.read(_PIECE_BYTES):
            digest.update(piece)
            show_life()
    return digest.hexdigest()
