"""What the quality control keeps of a run beside its histograms, and how that of two runs is joined."""

from dataclasses import dataclass, field, replace

from o2flow.framework.processes.overview import DeviceTimes, Overview
from o2flow.qc.trend import Trend

TIMEFRAME_COUNTS = ("timeframes", "dropped_timeframes", "tpc_timeframes")
O2FLOW, O2 = "o2flow", "O2"
_MOST_NAMES, _BETWEEN_NAMES, _FURTHER_NAMES = 3, " + ", "…"


DrawnTracks = dict[str, tuple[float, ...]]  # the fields of Helices, `length` to the outermost cluster, and `pt`


@dataclass(frozen=True)
class TpcDisplay:
    times: tuple[float, float]  # The tracks' time0 lies between them.
    tracks_in_time: int
    tracks: DrawnTracks


@dataclass(frozen=True)
class Display:
    """One readout frame of the ITS, or -1 without tracks there. The tracks are helices from their innermost cluster."""

    tf_counter: int
    frame: int
    tracks_in_frame: int
    tracks: DrawnTracks
    vertices: dict[str, tuple[float, ...]]  # x, y and z
    tpc: TpcDisplay | None = None

    @property
    def fullness(self) -> tuple[int, int]:
        """The fullest of a run is shown."""
        return self.tracks_in_frame, self.tpc.tracks_in_time if self.tpc and not self.tracks_in_frame else 0


@dataclass
class Facts:
    label: str
    o2flow_version: str
    run_numbers: tuple[int, ...] = ()
    timeframes: int = 0
    dropped_timeframes: int = 0  # They are passed on empty.
    tpc_timeframes: int = 0
    display: Display | None = None
    overview: Overview | None = None
    tracker: str = O2FLOW
    trend: Trend = field(default_factory=Trend)

    @property
    def has_o2s_tracks(self) -> bool:
        return O2 in self.tracker.split(_BETWEEN_NAMES)

    @property
    def counts(self) -> list[int]:
        return [getattr(self, name) for name in TIMEFRAME_COUNTS]

    def note_run(self, number: int) -> None:
        self.run_numbers = tuple(sorted({*self.run_numbers, number}))


def joined(one: Facts, other: Facts) -> Facts:
    displays = filter(None, (one.display, other.display))
    return Facts(
        _joined_names(one.label, other.label),
        _joined_names(one.o2flow_version, other.o2flow_version),
        tuple(sorted({*one.run_numbers, *other.run_numbers})),
        one.timeframes + other.timeframes,
        one.dropped_timeframes + other.dropped_timeframes,
        one.tpc_timeframes + other.tpc_timeframes,
        max(displays, key=lambda display: display.fullness, default=None),
        _joined_overviews(one.overview, other.overview),
        _joined_names(one.tracker, other.tracker),
        one.trend.joined_with(other.trend),
    )


def _joined_names(one: str, other: str) -> str:
    names = list(dict.fromkeys(name for text in (one, other) for name in text.split(_BETWEEN_NAMES)))
    return _BETWEEN_NAMES.join(names if len(names) <= _MOST_NAMES else [*names[:_MOST_NAMES], _FURTHER_NAMES])


def _joined_overviews(one: Overview | None, other: Overview | None) -> Overview | None:
    """Only runs of the same workflow have times and a graph in common."""

    def graph(overview: Overview) -> object:
        return overview.links, [(device.name, device.lanes) for device in overview.devices]

    if not one or not other or graph(one) != graph(other):
        return None
    return replace(one, devices=tuple(map(_joined_times, one.devices, other.devices)))


def _joined_times(one: DeviceTimes, other: DeviceTimes) -> DeviceTimes:
    timeframes = one.timeframes + other.timeframes

    def mean(first: float, second: float) -> float:
        return (first * one.timeframes + second * other.timeframes) / max(timeframes, 1)

    stages = {name: mean(one.stages.get(name, 0), other.stages.get(name, 0)) for name in one.stages | other.stages}
    return replace(one, timeframes=timeframes, milliseconds=mean(one.milliseconds, other.milliseconds), stages=stages)
