"""its-cluster-reader: one timeframe for each entry of a cluster file."""

from o2flow.devices.common.options import in_directory
from o2flow.devices.its.file_reader import ItsFileReader
from o2flow.errors import UserError
from o2flow.framework.device import Arrays, Context
from o2flow.framework.log import log
from o2flow.its.files.cluster_file import ClusterFile
from o2flow.messages.headers import Timing


class ClusterReader(ItsFileReader):
    def __init__(self, context: Context) -> None:
        file = ClusterFile(in_directory(context.options["input-dir"], context.options["its-cluster-infile"]))
        super().__init__(context, file, "compact")
        if context.options["with-mc"] and not context.use_mc:
            log.warning("--disable-mc overrides --with-mc: no MC labels are read")
        elif context.options["with-mc"] and not file.has_labels:
            raise UserError(f"--with-mc was given, but {file.path} has no MC labels")

    def announce(self, count: int, entry: int, outputs: Arrays) -> Timing:
        log.info(
            "ITSClusterReader pushes %d ROFRecords,%d compact clusters at entry %d",
            len(outputs["frames"]),
            len(outputs["compact"]),
            entry,
        )
        return super().announce(count, entry, outputs)
