"""its-digit-reader: one timeframe for each entry of a digit file."""

from o2flow.devices.common.options import in_directory
from o2flow.devices.its.file_reader import ItsFileReader
from o2flow.framework.device import Arrays, Context
from o2flow.framework.log import log
from o2flow.its.files.digit_file import DigitFile
from o2flow.messages.headers import Timing


class DigitReader(ItsFileReader):
    def __init__(self, context: Context) -> None:
        path = in_directory(context.options["input-dir"], context.options["its-digit-infile"])
        super().__init__(context, DigitFile(path), "digits")

    def announce(self, count: int, entry: int, outputs: Arrays) -> Timing:
        sizes = len(outputs["frames"]), len(outputs["digits"])
        log.info("ITSDigitReader pushes %d ROFRecords, %d digits at entry %d", *sizes, entry)
        return super().announce(count, entry, outputs)
