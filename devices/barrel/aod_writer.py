"""internal-dpl-aod-writer: a directory of AO2D.root for each timeframe, with MC tables if there is truth."""

from pathlib import Path

import numpy as np

from o2flow.barrel.aod.mc import Generated
from o2flow.barrel.aod.records import AodEntry, AodRows
from o2flow.barrel.aod.schema import AOD_FORMAT
from o2flow.barrel.aod.writer import AodWriter
from o2flow.barrel.checks import check_aod_rows
from o2flow.devices.barrel.messages import AOD_FACTS, TABLE_LAYOUTS
from o2flow.devices.barrel.vertexing_specs import FOUND_TRUTH, META_DATA, TRUTH
from o2flow.devices.common.inputs import check_layouts, naming_timeframe
from o2flow.devices.common.lane_files import stage_for_lane
from o2flow.devices.common.options import in_directory
from o2flow.devices.its.cluster_messages import clusters_of
from o2flow.devices.its.messages import track_entry
from o2flow.errors import UserError
from o2flow.framework.device import Arrays, Context, Processor
from o2flow.framework.log import log
from o2flow.io.access import writing
from o2flow.its.files.track_file import TrackEntry
from o2flow.its.records import empty_reconstruction
from o2flow.messages.headers import Timing
from o2flow.messages.table import Table


class AodWriterDevice(Processor):
    def __init__(self, context: Context) -> None:
        self._context, options = context, context.options
        folder = in_directory(options["output-dir"], options["aod-writer-resdir"])
        final = folder / (options["aod-writer-resfile"].removesuffix(".root") + ".root")
        if (mode := options["aod-writer-resmode"]).upper() != "RECREATE" and final.exists():
            raise UserError(
                f"{final} exists, and o2flow adds to no file: remove it, or drop --aod-writer-resmode {mode}"
            )
        meta_data = {key: options[name] for name, key in META_DATA.items() if options[name] is not None}
        first_number = options["aod-timeframe-id"] if options["aod-timeframe-id"] >= 0 else None
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)  # as in O2
        path = stage_for_lane(context, final, AOD_FORMAT.name)
        self._truth = _Truth(context)
        self._writer = AodWriter(path, context.provenance(), meta_data, first_number)

    def process(self, timing: Timing, inputs: Arrays) -> Arrays:
        with naming_timeframe(timing):
            check_layouts(inputs, TABLE_LAYOUTS | {"aod_facts": AOD_FACTS})
            rows = AodRows(*(Table.of(inputs[f"aod_{name}"]) for name in ("collisions", "tracks", "v0s")))
            facts, spans = inputs["aod_facts"], inputs["aod_upc_spans"]
            if len(facts) != 1 or spans.dtype != np.int64 or spans.shape[1:] != (2,):
                raise UserError("AOD/FACTS must be one record, and AOD/UPCSPANS pairs of int64")
            check_aod_rows(rows)
            generated = self._truth.generated(timing, inputs)
        (first_orbit, bz), run_number = facts[0].item(), self._context.options["run-number"]
        run_number = timing.run_number if run_number < 0 else run_number
        log.info("AODWriter pulled %d collisions, %d tracks and %d V0s", *map(len, vars(rows).values()))
        self._writer.write(AodEntry(timing.tf_counter, first_orbit, run_number, rows, bz, generated, spans))
        return {}

    def finish(self) -> None:
        self._writer.why_cut = self._context.provenance().cut
        self._writer.close()


class _Truth:
    """One that was only found beside the input must not fail a run that it turns out not to fit."""

    def __init__(self, context: Context) -> None:
        named, self._source = context.options[TRUTH.name], None
        self._may_give_up = not named
        if not context.use_mc or not (path := named or context.options.get(FOUND_TRUTH)):
            if named:
                log.warning("--disable-mc overrides --truth: AO2D.root gets no MC tables")
            return
        from o2flow.simulation.truth_files import open_truth  # Recorded data has no use for the simulator.

        try:
            source = open_truth(Path(path), thinned=bool(context.options["reco-mctracks-only"]))
        except UserError as error:
            self._give_up(error)
            return
        context.note_input(*source.files)
        if source.has_kinematics:
            self._source = source
            log.info("The MC tables come from %s", source.files[0])
        else:
            (log.warning if named else log.info)("There are no MC tables, since %s has no kinematics", source.files[0])

    def generated(self, timing: Timing, inputs: Arrays) -> Generated | None:
        if not self._source:
            return None
        try:
            entry = track_entry(timing, inputs)
            if not len(inputs["aod_tracks"]):  # The producer may have dropped them.
                nothing = empty_reconstruction(inputs["track_frames"], inputs["track_clusters"].shape[1])
                entry = TrackEntry(*timing[:3], nothing, None if entry.labels is None else entry.labels[:0])
            return self._source.generated(entry, clusters_of(_of_clusters(inputs)) if "compact" in inputs else None)
        except UserError as error:
            self._give_up(error)
            return None
        finally:
            self._may_give_up = False

    def _give_up(self, error: UserError) -> None:
        if not self._may_give_up:
            raise error
        self._source = None
        log.warning("There are no MC tables, since the truth beside the input does not serve: %s", error)


def _of_clusters(inputs: Arrays) -> Arrays:
    """The tracks' labels have the same binding as the clusters'."""
    return {name: inputs[name] for name in inputs.keys() & {"compact", "patterns", "frames", "layer_starts"}}
