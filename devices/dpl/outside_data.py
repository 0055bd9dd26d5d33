"""Between a workflow's bindings and the timeframes that files and proxies carry, whose arrays go by data type."""

import numpy as np

from o2flow.errors import UserError
from o2flow.framework.declaring.queries import pattern_of
from o2flow.framework.device import Arrays, Context, by_data_type
from o2flow.framework.log import log
from o2flow.messages.data_type import DataType
from o2flow.messages.headers import Timing
from o2flow.messages.records import Timeframe

_MOST_WARNINGS = 100


def as_timeframe(timing: Timing, inputs: Arrays) -> Timeframe:
    """Sorted, so that the same data gives the same bytes."""
    arrays = by_data_type(inputs)
    return Timeframe(timing, {DataType.parse(text): arrays[text] for text in sorted(arrays)})


class Admission:
    """Fits what comes in to the outputs that --dataspec has declared."""

    def __init__(self, context: Context, refuses_others: bool = False, fills_in: bool = False) -> None:
        self._patterns = [pattern_of(spec) for spec in context.spec.outputs]
        self._required = [pattern_of(spec).data_type for spec in context.spec.outputs if not spec.optional]
        self._refuses_others, self._fills_in = refuses_others, fills_in
        self._left_out: set[DataType] = set()
        self._has_admitted = False

    def outputs(self, timeframe: Timeframe) -> Arrays:
        subject = f"Timeframe {timeframe.timing.tf_counter}"
        arrays = {}
        for data_type, array in timeframe.arrays.items():
            if any(pattern.matches(data_type) for pattern in self._patterns):
                arrays[data_type] = array
            elif self._refuses_others:
                raise UserError(f"{subject} has {data_type}, which --dataspec does not match (--throwOnUnmatched)")
            elif data_type not in self._left_out and len(self._left_out) < _MOST_WARNINGS:
                self._left_out.add(data_type)
                log.warning("%s is left out, since --dataspec does not match it", data_type)
        for missing in filter(None, self._required):
            if missing not in arrays and not self._fills_in:
                has = ", ".join(map(str, timeframe.arrays)) or "nothing"
                raise UserError(f"{subject} lacks {missing}, which --dataspec names. It has {has}")
            arrays.setdefault(missing, np.zeros(0, np.uint8))
        self._has_admitted |= bool(arrays)
        return {str(data_type): array for data_type, array in arrays.items()}

    def check_has_admitted(self) -> None:
        """At the end of the stream."""
        if self._left_out and not self._has_admitted:
            raise UserError(f"--dataspec has left out all the data: {', '.join(sorted(map(str, self._left_out)))}")
