"""tpc-native-cluster-writer and tpc-compcluster-writer."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from o2flow.devices.common.inputs import check_layouts, naming_timeframe
from o2flow.devices.common.lane_files import stage_for_lane
from o2flow.devices.common.options import in_directory
from o2flow.devices.tpc.messages import cluster_input, cluster_labels
from o2flow.devices.tpc.specs import NO_FILE, TRIGGER_FILE_NAME
from o2flow.errors import UserError
from o2flow.framework.device import Arrays, Context, Processor
from o2flow.framework.log import log
from o2flow.io.kinds import FLAT
from o2flow.io.root.reading import check_tree_name
from o2flow.io.root_layout import RootLayout
from o2flow.messages.headers import Timing
from o2flow.tpc.codec.compressed import CompressedClusters
from o2flow.tpc.files.cluster_file import CLUSTER_FILE_NAME, CLUSTER_FORMAT, ClusterWriter
from o2flow.tpc.files.compressed_file import (
    COMPRESSED_FILE_NAME,
    COMPRESSED_FORMAT,
    CompressedTreeWriter,
    write_flat,
    write_npz,
)
from o2flow.tpc.files.trigger_file import TRIGGER_FORMAT, TriggerWriter
from o2flow.tpc.triggers import NO_TRIGGERS, TRIGGER

_SUFFIXES_OF_ONE = (".flat", ".npz")
_COUNTER_MARK = "{tf}"


class ClusterWriterDevice(Processor):
    def __init__(self, context: Context) -> None:
        path = _output_path(context, CLUSTER_FILE_NAME)
        if path.suffix.lower() in _SUFFIXES_OF_ONE or _COUNTER_MARK in path.name:
            raise UserError(f"cannot write {path}: decoded clusters go into one ROOT file")
        self._context, layout = context, RootLayout(context.options["root-layout"])
        self._writer: ClusterWriter | None = None  # The first timeframe tells whether there are labels.
        self._open = partial(
            ClusterWriter,
            stage_for_lane(context, path, CLUSTER_FORMAT.name),
            context.options["treename"],
            provenance=context.provenance(),
            layout=layout,
        )
        name = context.options["trigger-outfile"] or (TRIGGER_FILE_NAME if layout == RootLayout.O2 else NO_FILE)
        self._triggers = None
        if name != NO_FILE:
            staged = stage_for_lane(context, path.parent / name, TRIGGER_FORMAT.name)
            self._triggers = TriggerWriter(staged, context.provenance())

    def process(self, timing: Timing, inputs: Arrays) -> Arrays:
        native = cluster_input(inputs)
        log.info("Writing %d TPC clusters", len(native.clusters))
        with naming_timeframe(timing):
            labels = cluster_labels(inputs, len(native.clusters)) if self._context.use_mc else None
            self._writer = self._writer or self._open(with_labels=labels is not None)
            self._writer.write(timing, native, labels=labels)
            if self._triggers:
                check_layouts(inputs, {"triggers": TRIGGER})
                self._triggers.write(triggers := inputs.get("triggers", NO_TRIGGERS))
                log.info("Writing %d TPC triggers", len(triggers))
        return {}

    def finish(self) -> None:
        for writer in filter(None, (self._writer or self._open(), self._triggers)):
            writer.why_cut = self._context.provenance().cut
            writer.close()


class CompressedWriterDevice(Processor):
    """The name decides the format. A .flat or an .npz holds one timeframe."""

    def __init__(self, context: Context) -> None:
        self._context, self._path = context, _output_path(context, COMPRESSED_FILE_NAME)
        self._tree: CompressedTreeWriter | None = None
        self._written: set[int] = set()  # tfCounters
        self._temporary: Path | None = None  # of the one file, if its name is known from the start
        suffix = self._path.suffix.lower()
        if suffix == ".root" and _COUNTER_MARK not in self._path.name:
            self._tree = CompressedTreeWriter(
                context.stage_output(self._path, COMPRESSED_FORMAT.name),
                context.options["treename"],
                context.provenance(),
                RootLayout(context.options["root-layout"]),
            )
        elif suffix not in _SUFFIXES_OF_ONE:
            raise UserError(
                f"cannot write {self._path}: compressed clusters go into NAME.root, NAME.flat or NAME.npz, "
                f"and only the last two may have {_COUNTER_MARK} in their name"
            )
        elif _COUNTER_MARK not in self._path.name:
            self._temporary = self._stage_alone(self._path)

    def process(self, timing: Timing, inputs: Arrays) -> Arrays:
        check_layouts(inputs, {"compressed": "u1"})
        compressed = CompressedClusters(inputs["compressed"])
        log.info("Writing %d compressed TPC clusters", compressed.header.clusters)
        if self._tree:
            with naming_timeframe(timing):
                self._tree.write(compressed)
        elif self._written and _COUNTER_MARK not in self._path.name:
            raise UserError(
                f"cannot write {self._path}: it holds one timeframe, and there are more. Write a .root file, "
                f"put {_COUNTER_MARK} in the name for one file each, or give --max-tf 1"
            )
        elif timing.tf_counter in self._written:
            raise UserError(
                f"cannot write {self._path}: two timeframes have the tfCounter {timing.tf_counter}. "
                "Write a .root file, or give the CTF reader --local-tf-counter"
            )
        else:
            path = self._path.with_name(self._path.name.replace(_COUNTER_MARK, str(timing.tf_counter)))
            self._write_alone(path, compressed)
            self._written.add(timing.tf_counter)
        return {}

    def finish(self) -> None:
        if self._tree:
            self._tree.why_cut = self._context.provenance().cut
            self._tree.close()
        elif not self._written and not self._context.provenance().cut:
            raise UserError(f"cannot write {self._path}: there is no timeframe")

    def _stage_alone(self, path: Path) -> Path:
        return self._context.stage_output(path, COMPRESSED_FORMAT.name if path.suffix.lower() == ".npz" else FLAT)

    def _write_alone(self, path: Path, compressed: CompressedClusters) -> None:
        temporary = self._temporary or self._stage_alone(path)
        if path.suffix.lower() == ".npz":
            write_npz(temporary, compressed, replace(self._context.provenance(), cut=None))  # its timeframe is whole
        else:
            write_flat(temporary, compressed)


def _output_path(context: Context, default_name: str) -> Path:
    check_tree_name(context.options["treename"])
    name = context.options["outfile"]
    return in_directory(context.options["output-dir"], default_name if name is None else name)
