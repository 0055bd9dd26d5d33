"""CTP/Calib/OrbitReset: the time at which the LHC's orbit counter was last 0."""

from pathlib import Path

from o2flow.errors import FormatError
from o2flow.io.conditions.snapshots import Kind
from o2flow.io.formats import Format
from o2flow.io.provenance import VERSION_ONLY, Provenance
from o2flow.io.root.cursor import Cursor, counted_bytes

ORBIT_RESET = Kind("CTP/Calib/OrbitReset", Format("orbit-reset", 1), "vector<long>")


def parse_orbit_reset(content: bytes) -> int:
    """In microseconds since 1970, from a whole snapshot file."""
    with ORBIT_RESET.reading():
        cursor = Cursor(ORBIT_RESET.bytes_in(content)[0], "its list of times")
        times = cursor.counted(">i8")
        cursor.finish()
        if not len(times) or times[0] < 0:
            raise FormatError(f"its time is {times[0]} µs" if len(times) else "it holds no time")
        return int(times[0])


def write_orbit_reset(directory: Path, microseconds: int, provenance: Provenance = VERSION_ONLY) -> None:
    ORBIT_RESET.write_bytes(directory, counted_bytes([microseconds], ">i8"), provenance)
