"""tpc-compressed-cluster-reader and tpc-native-cluster-reader: one timeframe for each entry of a file."""

from pathlib import Path

from o2flow.devices.common.options import in_directory
from o2flow.devices.tpc.messages import cluster_outputs
from o2flow.errors import UserError
from o2flow.framework.device import Arrays, Context
from o2flow.framework.log import log
from o2flow.framework.runtime.replay import FileSource
from o2flow.messages.headers import Timing
from o2flow.tpc.files.cluster_file import CLUSTER_FILE_NAME, ClusterFile
from o2flow.tpc.files.compressed_file import COMPRESSED_FILE_NAME, open_compressed
from o2flow.tpc.files.trigger_file import TriggerFile


class CompressedReader(FileSource):
    def __init__(self, context: Context) -> None:
        path, options = _input_path(context, COMPRESSED_FILE_NAME), context.options
        self._file = open_compressed(path, options["treename"], options["clusterbranch"])
        super().__init__(context, path, len(self._file))

    def read(self, count: int, entry: int) -> tuple[Timing, Arrays]:
        compressed = self._file.read(entry)
        header = compressed.header
        log.info("Pushing %d compressed clusters and %d tracks at entry %d", header.clusters, header.tracks, entry)
        return _timing(self._context, count, entry), {"compressed": compressed.message}


class ClusterReader(FileSource):
    def __init__(self, context: Context) -> None:
        path, options = _input_path(context, CLUSTER_FILE_NAME), context.options
        self._file = ClusterFile(path, options["treename"], options["clusterbranch"], options["mcbranch"])
        self._reads_labels = context.use_mc and self._file.has_labels and context.is_consumed("native_labels")
        name = options["trigger-infile"]
        self._triggers = None if name is None else TriggerFile(path.parent / name)
        if self._triggers is not None and len(self._triggers) != len(self._file):
            raise UserError(
                f"{self._triggers.path} has {len(self._triggers)} timeframes, but {path} has {len(self._file)}"
            )
        super().__init__(context, path, len(self._file), *([] if name is None else [path.parent / name]))

    def read(self, count: int, entry: int) -> tuple[Timing, Arrays]:
        native, tracks = self._file.read(entry, self._context.output_memory)
        log.info("Pushing %d clusters and %d tracks at entry %d", len(native.clusters), len(tracks.lengths), entry)
        outputs = cluster_outputs(native) | vars(tracks)
        if self._triggers is not None:
            outputs["triggers"] = self._triggers.read(entry)
        if self._reads_labels:
            labels = self._file.read_labels(entry, native.counts)
            outputs |= {"native_labels": labels.labels, "native_first_label": labels.first}
        return _timing(self._context, count, entry), outputs


def _input_path(context: Context, default_name: str) -> Path:
    name = context.options["infile"]
    return in_directory(context.options["input-dir"], default_name if name is None else name)


def _timing(context: Context, count: int, entry: int) -> Timing:
    return context.clock.timing(count, context.clock.nominal_orbit(entry))
