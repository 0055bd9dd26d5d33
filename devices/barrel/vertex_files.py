"""The readers and writers of o2_primary_vertex.root and o2_secondary_vertex.root."""

from dataclasses import replace
from pathlib import Path

from o2flow.barrel.checks import check_v0s
from o2flow.barrel.files.primary_vertex_file import (
    PRIMARY_VERTEX_FORMAT,
    PrimaryVertexEntry,
    PrimaryVertexFile,
    PrimaryVertexWriter,
)
from o2flow.barrel.files.secondary_vertex_file import SECONDARY_VERTEX_FORMAT, V0Entry, V0File, V0Writer
from o2flow.devices.barrel.messages import TABLE_LAYOUTS, primary_vertex_entry
from o2flow.devices.common.entry_reader import EntryReader
from o2flow.devices.common.inputs import check_layouts, naming_timeframe
from o2flow.devices.common.lane_files import stage_for_lane
from o2flow.devices.common.options import in_directory
from o2flow.framework.device import Arrays, Context, Drop, Processor
from o2flow.framework.log import log
from o2flow.io.formats import Format
from o2flow.io.provenance import Provenance
from o2flow.its.records import MAX_CLUSTERS
from o2flow.messages.headers import Timing
from o2flow.messages.table import Table


class PrimaryVertexReader(EntryReader):
    def __init__(self, context: Context) -> None:
        path = in_directory(context.options["input-dir"], context.options["primary-vertex-infile"])
        self._file = PrimaryVertexFile(path)
        super().__init__(context, path, len(self._file))

    def load(self, number: int) -> tuple[PrimaryVertexEntry, Arrays | Drop]:
        entry = self._file.read(number)
        log.info("Pushing %d vertices at entry %d", len(entry.vertices), number)
        outputs = {"collisions": entry.vertices, "associations": entry.associations, "beam": entry.beam}
        return entry, _as_stored(self._file, entry.why_dropped, outputs)


class V0Reader(EntryReader):
    def __init__(self, context: Context) -> None:
        self._file = V0File(in_directory(context.options["input-dir"], context.options["secondary-vertex-infile"]))
        super().__init__(context, self._file.path, len(self._file))

    def load(self, number: int) -> tuple[V0Entry, Arrays | Drop]:
        entry = self._file.read(number)
        log.info("Pushing %d V0s at entry %d", len(entry.v0s), number)
        return entry, _as_stored(self._file, entry.why_dropped, {"v0s": entry.v0s})


def _as_stored(file: PrimaryVertexFile | V0File, why_dropped: str | None, outputs: Arrays) -> Arrays | Drop:
    """An entry that was dropped must not pass for one in which nothing was found."""
    return Drop(f"the run that wrote {file.path} has dropped it: {why_dropped}", outputs) if why_dropped else outputs


def _opening(context: Context, own_format: Format) -> tuple[Path, Provenance, str]:
    final = in_directory(context.options["output-dir"], context.options["outfile"])
    return stage_for_lane(context, final, own_format.name), context.provenance(), context.options["root-layout"]


class PrimaryVertexWriterDevice(Processor):
    def __init__(self, context: Context) -> None:
        self._context, self._writer = context, PrimaryVertexWriter(*_opening(context, PRIMARY_VERTEX_FORMAT))

    def process(self, timing: Timing, inputs: Arrays) -> Arrays:
        with naming_timeframe(timing):
            entry = primary_vertex_entry(timing, inputs)
        assert entry
        log.info("PrimaryVertexWriter pulled %d vertices", len(entry.vertices))
        self._writer.write(replace(entry, why_dropped=self._context.why_dropped))
        return {}

    def finish(self) -> None:
        self._writer.why_cut = self._context.provenance().cut
        self._writer.close()


class V0WriterDevice(Processor):
    def __init__(self, context: Context) -> None:
        self._context, self._writer = context, V0Writer(*_opening(context, SECONDARY_VERTEX_FORMAT))

    def process(self, timing: Timing, inputs: Arrays) -> Arrays:
        with naming_timeframe(timing):
            check_layouts(inputs, TABLE_LAYOUTS)
            check_v0s(v0s := Table.of(inputs["v0s"]), MAX_CLUSTERS, vertices := len(inputs["collisions"]))
        log.info("SecondaryVertexWriter pulled %d v0s", len(v0s))
        self._writer.write(V0Entry(*timing[:3], v0s, self._context.why_dropped), vertices)
        return {}

    def finish(self) -> None:
        self._writer.why_cut = self._context.provenance().cut
        self._writer.close()
