"""its-cluster-reader: one timeframe for each entry of a cluster file."""

from o2flow.devices.common.options import in_directory
from o2flow.errors import UserError
from o2flow.framework.device import Arrays, Context
from o2flow.framework.log import log
from o2flow.framework.runtime.replay import ReadAheadSource
from o2flow.its.files.cluster_file import ClusterFile
from o2flow.messages.headers import Timing


class ClusterReader(ReadAheadSource):
    def __init__(self, context: Context) -> None:
        self._file = ClusterFile(in_directory(context.options["input-dir"], context.options["its-cluster-infile"]))
        super().__init__(context, self._file.path, len(self._file))
        if context.options["with-mc"] and not context.use_mc:
            log.warning("--disable-mc overrides --with-mc: no MC labels are read")
        elif context.options["with-mc"] and not self._file.has_labels:
            raise UserError(f"--with-mc was given, but {self._file.path} has no MC labels")

    def load(self, entry: int) -> Arrays:
        clusters = self._file.read(entry)
        outputs = dict(vars(clusters))
        if self._context.use_mc and self._file.has_labels:
            labels = self._file.read_labels(entry, len(clusters.compact))
            outputs |= {"labels": labels.labels, "first_label": labels.first}
        return outputs

    def announce(self, count: int, entry: int, outputs: Arrays) -> Timing:
        log.info(
            "ITSClusterReader pushes %d ROFRecords,%d compact clusters at entry %d",
            len(outputs["frames"]),
            len(outputs["compact"]),
            entry,
        )
        clock, orbits = self._context.clock, outputs["frames"]["orbit"]
        return clock.timing(count, int(orbits[0]) if len(orbits) else clock.nominal_orbit(entry))
