"""What the readers of the ITS's cluster and digit files share."""

from o2flow.framework.device import Arrays, Context
from o2flow.framework.runtime.replay import ReadAheadSource
from o2flow.its.files.cluster_file import ClusterFile
from o2flow.its.files.digit_file import DigitFile
from o2flow.its.frames import first_good_orbit
from o2flow.messages.headers import Timing


class ItsFileReader(ReadAheadSource):
    """One timeframe for each entry. The outputs are the fields of what the file gives, and its labels."""

    def __init__(self, context: Context, file: ClusterFile | DigitFile, labelled: str) -> None:
        """`labelled` is the output whose rows have the labels."""
        super().__init__(context, file.path, len(file))
        self._file, self._labelled = file, labelled

    def load(self, entry: int) -> Arrays:
        outputs = dict(vars(self._file.read(entry)))
        if self._context.use_mc and self._file.has_labels:
            labels = self._file.read_labels(entry, len(outputs[self._labelled]))
            outputs |= {"labels": labels.labels, "first_label": labels.first}
            if (events := self._file.read_event_frames(entry)) is not None:
                outputs["event_frames"] = events
        return outputs

    def announce(self, count: int, entry: int, outputs: Arrays) -> Timing:
        """The file has no time but that of its frames, and a stray one must not set it."""
        clock, orbit = self._context.clock, first_good_orbit(outputs["frames"], outputs.get("layer_starts"))
        return clock.timing(count, clock.nominal_orbit(entry) if orbit is None else orbit)
