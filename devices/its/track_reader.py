"""its-track-reader: one timeframe for each entry of a track file, of o2flow or O2."""

from collections.abc import Iterator

from o2flow.devices.common.entry_reader import EntryReader
from o2flow.devices.common.options import in_directory
from o2flow.framework.device import Arrays, Context
from o2flow.framework.log import log
from o2flow.io.root.reading import find_tree, root_directory
from o2flow.its.files.track_file import TrackEntry, read_tracks

_TREE_NAME = "o2sim"
_MC_BINDINGS = ("labels", "vertex_labels", "vertex_purities")


class TrackReader(EntryReader):
    def __init__(self, context: Context) -> None:
        self._path = in_directory(context.options["input-dir"], context.options["its-tracks-infile"])
        with root_directory(self._path) as directory:
            super().__init__(context, self._path, int(find_tree(directory, _TREE_NAME).num_entries))
        self._next: int | None = None
        self._rest: Iterator[TrackEntry] = iter(())

    def load(self, number: int) -> tuple[TrackEntry, Arrays]:
        if number != self._next:
            self._rest = read_tracks(self._path, _TREE_NAME, slice(number, None))
        entry, self._next = next(self._rest), number + 1
        result = entry.reconstruction
        log.info("Pushing %d track in %d ROFs at entry %d", len(result.tracks), len(result.track_frames), number)
        outputs = vars(result) | vars(entry.annotations) | {"labels": entry.labels}
        left_out = () if self._context.use_mc else _MC_BINDINGS
        return entry, {name: value for name, value in outputs.items() if value is not None and name not in left_out}
