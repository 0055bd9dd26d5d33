"""timeframe-writer and timeframe-reader: record any messages, and replay them."""

from o2flow.devices.common.options import in_directory
from o2flow.devices.dpl.outside_data import Admission, as_timeframe
from o2flow.framework.device import Arrays, Context, Processor
from o2flow.framework.log import log
from o2flow.framework.runtime.replay import FileSource
from o2flow.io.kinds import TIMEFRAMES
from o2flow.io.timeframe_file import JOURNAL_SUFFIX, TimeframeFile, TimeframeWriter
from o2flow.messages.headers import Timing


class Recorder(Processor):
    def __init__(self, context: Context) -> None:
        path = in_directory(context.options["output-dir"], context.options["outfile"])
        self._context, self._writer = context, TimeframeWriter(context.stage_output(path, TIMEFRAMES))

    def process(self, timing: Timing, inputs: Arrays) -> Arrays:
        self._writer.write(as_timeframe(timing, inputs))
        return {}

    def finish(self) -> None:
        self._writer.close(self._context.provenance().cut)


class Player(FileSource):
    def __init__(self, context: Context) -> None:
        path = in_directory(context.options["input-dir"], context.options["infile"])
        if is_journal := path.name.endswith(JOURNAL_SUFFIX):
            log.warning("%s is a checkpoint's journal, so it has only the beginning of its run", path)
        self._file = TimeframeFile(path, may_be_cut=is_journal)
        self._admission = Admission(context)
        super().__init__(context, self._file.path, len(self._file))
        log.info("%s has %d timeframes", self._file.path, len(self._file))

    def read(self, count: int, entry: int) -> tuple[Timing, Arrays]:
        """The stored tfCounter is kept, and goes on counting in later passes."""
        timeframe = self._file.read(entry, self._context.output_memory)
        counter = timeframe.timing.tf_counter + count // len(self._file) * len(self._file.tf_counters)
        return timeframe.timing._replace(tf_counter=counter % 2**32), self._admission.outputs(timeframe)

    def finish(self) -> None:
        self._admission.check_has_admitted()
