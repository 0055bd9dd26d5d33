"""its-track-writer: one entry of the track file for each timeframe."""

from o2flow.devices.common.options import in_directory
from o2flow.devices.its.messages import track_entry
from o2flow.framework.device import Arrays, Context, Processor
from o2flow.framework.log import log
from o2flow.io.root.reading import check_tree_name
from o2flow.its.files.track_file import TRACK_FORMAT, TrackWriter
from o2flow.messages.headers import Timing


class TrackWriterDevice(Processor):
    def __init__(self, context: Context) -> None:
        tree_name = context.options["treename"]
        check_tree_name(tree_name)
        final = in_directory(context.options["output-dir"], context.options["outfile"])
        path = context.stage_output(final, TRACK_FORMAT.name)
        self._context, self._writer = context, TrackWriter(path, tree_name, context.provenance())

    def process(self, timing: Timing, inputs: Arrays) -> Arrays:
        entry = track_entry(timing, inputs)
        result = entry.reconstruction
        log.info("ITSTrackWriter pulled %d tracks, in %d RO frames", len(result.tracks), len(result.track_frames))
        self._writer.write(entry)
        return {}

    def finish(self) -> None:
        self._writer.why_cut = self._context.provenance().cut
        self._writer.close()
