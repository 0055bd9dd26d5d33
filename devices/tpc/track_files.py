"""tpc-track-writer and tpc-track-reader: one entry of the track file for each timeframe."""

from dataclasses import replace

import numpy as np

from o2flow.devices.common.entry_reader import EntryReader
from o2flow.devices.common.inputs import naming_timeframe
from o2flow.devices.common.lane_files import stage_for_lane
from o2flow.devices.common.options import in_directory
from o2flow.devices.tpc.messages import TRACK_SETUP, tpc_track_entry, track_outputs
from o2flow.errors import UserError
from o2flow.framework.device import Arrays, Context, Processor
from o2flow.framework.log import log
from o2flow.io.root.reading import check_tree_name
from o2flow.messages.headers import Timing
from o2flow.tpc.files.track_file import TRACK_FILE_NAME, TRACK_FORMAT, TrackFile, TrackWriter


class TrackWriterDevice(Processor):
    def __init__(self, context: Context) -> None:
        self._context, options = context, context.options
        check_tree_name(options["treename"])
        final = in_directory(
            options["output-dir"], TRACK_FILE_NAME if options["outfile"] is None else options["outfile"]
        )
        path = stage_for_lane(context, final, TRACK_FORMAT.name)
        self._writer = TrackWriter(path, options["treename"], context.provenance(), options["root-layout"])

    def process(self, timing: Timing, inputs: Arrays) -> Arrays:
        with naming_timeframe(timing):
            entry = tpc_track_entry(timing, inputs)
        log.info("writing %d track(s)", len(entry.tracks.table))
        self._writer.write(entry if self._context.use_mc else replace(entry, labels=None))
        return {}

    def finish(self) -> None:
        self._writer.why_cut = self._context.provenance().cut
        self._writer.close()


class TrackReader(EntryReader):
    def __init__(self, context: Context) -> None:
        path = in_directory(context.options["input-dir"], context.options["infile"])
        self._file = TrackFile(path, context.options["treename"])
        super().__init__(context, path, len(self._file))

    def load(self, number: int) -> tuple[Timing, Arrays]:
        entry = self._file.read(number)
        if entry.row_counts is None and self._context.is_consumed("tpc_track_clusters"):
            raise UserError(
                f"{self._file.path} is O2's own, and counts each cluster from the start of its row, "
                "so it cannot give the indices of TPC/CLUSREFS/0"
            )
        log.info("TPCTrackReader pushes %d tracks from entries %d : %d", len(entry.tracks.table), number, number)
        setup = np.array([(entry.bz, entry.drift_velocity, entry.time_offset, False)], TRACK_SETUP)
        row_counts = np.empty(0, np.uint32) if entry.row_counts is None else entry.row_counts
        outputs = track_outputs(entry.tracks, row_counts, setup)
        has_labels = entry.labels is not None and self._context.use_mc
        return entry.timing, {**outputs, "tpc_track_labels": entry.labels} if has_labels else outputs
