"""o2_its_irframe.root: the spans of time in which the ITS was tracked. O2's MFT, TRD and event display select by it."""

from pathlib import Path

import numpy as np

from o2flow.io.formats import Format
from o2flow.io.o2_classes import O2_CLASSES
from o2flow.io.provenance import VERSION_ONLY, Provenance
from o2flow.io.root.writer import RootWriter, Vectors
from o2flow.its.frames import BC_PER_ORBIT, Readout, frame_times
from o2flow.its.records import FRAME, Annotations, FrameFlag, Records

IR_FRAME_FILE_NAME = "o2_its_irframe.root"
IR_FRAME_FORMAT = Format("its-irframes", 1)

_TREE = "o2sim"
_NOT_TRACKED = int(~FrameFlag.UPC)


class IrFrameWriter(RootWriter):
    def __init__(self, path: str | Path, provenance: Provenance = VERSION_ONLY) -> None:
        super().__init__(Path(path), IR_FRAME_FORMAT, provenance)
        self.declare(_TREE, _branches(np.zeros(0, FRAME), 1))

    def write(self, track_frames: Records, notes: Annotations) -> None:
        length = Readout().frame_length(track_frames).bc if notes.frame_length is None else int(notes.frame_length[0])
        tracked = track_frames if notes.frame_flags is None else track_frames[notes.frame_flags & _NOT_TRACKED == 0]
        self.extend(_TREE, _branches(tracked, length))


def _branches(frames: Records, length: int) -> dict[str, Vectors]:
    starts, members = frame_times(frames), {"info": frames["count"]}
    for end, times in ("mMin", starts), ("mMax", starts + length - 1):
        members[f"{end}.orbit"], members[f"{end}.bc"] = np.divmod(times, BC_PER_ORBIT)
    return {"IRFrames": Vectors("o2::dataformats::IRFrame", [len(frames)], members, O2_CLASSES)}
