"""Takes a reader's place in a task of the farm, and runs that reader on one file after the other.

Each file is read as it would be alone, so no result depends on how the files are grouped.
"""

import copy
import json
from pathlib import Path
from pkgutil import resolve_name

from o2flow.devices.catalogue import declare
from o2flow.devices.dpl.file_group_specs import COUNTS_FILE, FILES, INPUT_OPTIONS
from o2flow.framework.device import Context, Source, Timeframes
from o2flow.framework.processes.whole_files import write_whole


class FileGroup(Source):
    def __init__(self, context: Context) -> None:
        self._context = context
        self._counts: list[int] = []

    def timeframes(self) -> Timeframes:
        options, built_in = self._context.options, self._context.spec.built_in
        for name in json.loads(options[FILES]):
            context = copy.copy(self._context)
            context.options = {**options, INPUT_OPTIONS[built_in[0]].name: name}
            reader: Source = resolve_name(declare(built_in).implementation)(context)
            self._counts.append(0)
            for timeframe in reader.timeframes():
                self._counts[-1] += 1
                yield timeframe
            reader.finish()

    def finish(self) -> None:
        write_whole(Path(COUNTS_FILE), json.dumps(self._counts), kind=None)
