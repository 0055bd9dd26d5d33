"""its-track-writer: one entry of the track file for each timeframe. O2's layout has a file of IR frames too."""

from o2flow.barrel.files.primary_vertex_file import with_collisions
from o2flow.devices.barrel.messages import primary_vertex_entry
from o2flow.devices.common.inputs import naming_timeframe
from o2flow.devices.common.lane_files import stage_for_lane
from o2flow.devices.common.options import in_directory
from o2flow.devices.its.messages import track_entry
from o2flow.framework.device import Arrays, Context, Processor
from o2flow.framework.log import log
from o2flow.io.root.reading import check_tree_name
from o2flow.io.root_layout import RootLayout
from o2flow.its.files.ir_frame_file import IR_FRAME_FILE_NAME, IR_FRAME_FORMAT, IrFrameWriter
from o2flow.its.files.track_file import TRACK_FORMAT, TrackWriter
from o2flow.messages.headers import Timing


class TrackWriterDevice(Processor):
    def __init__(self, context: Context) -> None:
        tree_name = context.options["treename"]
        check_tree_name(tree_name)
        final = in_directory(context.options["output-dir"], context.options["outfile"])
        path = stage_for_lane(context, final, TRACK_FORMAT.name)
        self._context, layout = context, context.options["root-layout"]
        self._writer, self._ir_frames = TrackWriter(path, tree_name, context.provenance(), layout), None
        if layout == RootLayout.O2:
            beside = stage_for_lane(context, final.with_name(IR_FRAME_FILE_NAME), IR_FRAME_FORMAT.name)
            self._ir_frames = IrFrameWriter(beside, context.provenance())

    def process(self, timing: Timing, inputs: Arrays) -> Arrays:
        entry = track_entry(timing, inputs)
        result = entry.reconstruction
        with naming_timeframe(timing):
            if collisions := primary_vertex_entry(timing, inputs, len(result.tracks)):
                entry = with_collisions(entry, collisions)
        log.info("ITSTrackWriter pulled %d tracks, in %d RO frames", len(result.tracks), len(result.track_frames))
        self._writer.write(entry)
        if self._ir_frames:
            self._ir_frames.write(result.track_frames, entry.annotations)
        return {}

    def finish(self) -> None:
        for writer in filter(None, (self._writer, self._ir_frames)):
            writer.why_cut = self._context.provenance().cut
            writer.close()
