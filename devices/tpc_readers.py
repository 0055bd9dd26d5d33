"""tpc-compressed-cluster-reader and tpc-native-cluster-reader: one timeframe for each entry of a file."""

from collections.abc import Callable, Iterator
from pathlib import Path

from o2flow.devices.paths import in_directory
from o2flow.devices.tpc_messages import cluster_outputs
from o2flow.framework.device import Arrays, Context, Source
from o2flow.framework.log import log
from o2flow.framework.replay import replay
from o2flow.messages.headers import Timing
from o2flow.tpc.cluster_file import CLUSTER_FILE_NAME, ClusterFile
from o2flow.tpc.compressed_file import COMPRESSED_FILE_NAME, open_compressed


class CompressedReader(Source):
    def __init__(self, context: Context) -> None:
        self._context, options = context, context.options
        path = _input_path(context, COMPRESSED_FILE_NAME)
        self._file = open_compressed(path, options["treename"], options["clusterbranch"])

    def timeframes(self) -> Iterator[tuple[Timing, Arrays]]:
        with self._file:
            yield from _timeframes(self._context, len(self._file), self._read)

    def _read(self, entry: int) -> Arrays:
        compressed = self._file.read(entry)
        header = compressed.header
        log.info("Pushing %d compressed clusters and %d tracks at entry %d", header.clusters, header.tracks, entry)
        return {"compressed": compressed.message}


class ClusterReader(Source):
    def __init__(self, context: Context) -> None:
        self._context = context
        self._file = ClusterFile(_input_path(context, CLUSTER_FILE_NAME), context.options["treename"])

    def timeframes(self) -> Iterator[tuple[Timing, Arrays]]:
        with self._file:
            yield from _timeframes(self._context, len(self._file), self._read)

    def _read(self, entry: int) -> Arrays:
        native, tracks = self._file.read(entry)
        log.info("Pushing %d clusters and %d tracks at entry %d", len(native.clusters), len(tracks.lengths), entry)
        return cluster_outputs(native) | vars(tracks)


def _input_path(context: Context, default_name: str) -> Path:
    name = context.options["infile"]
    return in_directory(context.options["input-dir"], default_name if name is None else name)


def _timeframes(context: Context, entries: int, read: Callable[[int], Arrays]) -> Iterator[tuple[Timing, Arrays]]:
    for tf_counter, entry in replay(entries, context.options):
        yield context.clock.timing(tf_counter, context.clock.nominal_orbit(entry)), read(entry)
