"""Counts and times of a timeframe's stages, gathered without waiting for the device."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from o2flow.compute.backend import Backend
from o2flow.compute.headers import constant, enumerators
from o2flow.compute.memory import Array
from o2flow.compute.timing import StageTimer, summed
from o2flow.its.beam_type import BeamType
from o2flow.its.frames import FrameLength
from o2flow.its.records import FrameFlag, Records
from o2flow.its.seeding.dead_parts import DeadPart, first_few
from o2flow.its.track_yield import Yield
from o2flow.track.state import FAILURES

# In the order in which they run.
STAGES = (
    *("decoding", "noise", "index tables", "beam", "lines", "vertices"),
    *("cells", "roads", "selection", "outliers", "fit"),
)
SKIPPED_FRAMES = {FrameFlag.REPEATED: "a repeated time", FrameFlag.IMPOSSIBLE_TIME: "an impossible time"}
_COUNTED = [*enumerators("its::Counted")[:-1], *FAILURES]
_CACHE_LINES, _LINE_LENGTH = constant("its::Tally::kCacheLines"), constant("its::Tally::kLineLength")
_TALLY_SIZE = _CACHE_LINES * _LINE_LENGTH


@dataclass(frozen=True)
class Section:
    """A stage that has not run has 0 in both."""

    counts: Counter[str]
    milliseconds: defaultdict[str, float]

    def plus(self, other: "Section") -> "Section":
        return Section(self.counts + other.counts, other.milliseconds).with_times(self.milliseconds)

    def with_times(self, earlier: dict[str, float]) -> "Section":
        return Section(self.counts, summed([*earlier.items(), *self.milliseconds.items()]))


@dataclass(frozen=True)
class Report:
    device: str
    beam: tuple[float, float]
    frame_flags: Records  # FrameFlag
    vertex_is_upc: Records
    frames_with_vertices: int
    contributors: Records  # CONTRIBUTOR, in no fixed order; empty unless asked for.
    slices: int
    total_milliseconds: float
    overall: Section  # The stages that run once per slice, with the vertexer's counts.
    iterations: list[Section]
    noise: Records  # NOISE_SOURCE
    dead_parts: list[DeadPart]
    track_yield: Yield
    repeats: int
    in_no_frame: int = 0  # Clusters.
    beam_type: BeamType | None = None
    frame_length: FrameLength | None = None
    doubts_frame_length: bool = False
    chips_off: int = 0
    error: str = ""
    tracks_without_keys: int | None = None  # If the keys leave almost none.

    @property
    def milliseconds(self) -> dict[str, float]:
        """Per stage, summed over the iterations."""
        return dict(summed(item for part in (self.overall, *self.iterations) for item in part.milliseconds.items()))

    @property
    def rejected_by_fit(self) -> dict[str, int]:
        """By the reasons that have occurred."""
        return {reason: self.overall.counts[reason] for reason in FAILURES if self.overall.counts[reason]}

    def warnings(self) -> list[str]:
        return [
            *map(str, self.dead_parts),
            *noise_warnings(self.noise),
            *self.frame_warnings().values(),
            *self.key_warnings(),
        ]

    def run_facts(self, has_vertexer: bool) -> list[str]:
        facts = []
        if self.beam_type and has_vertexer:
            facts.append(f"the beam type is {self.beam_type.name}, from {self.beam_type.source}")
        if self.frame_length:
            facts.append(f"a readout frame is {self.frame_length.bc} BC long, from {self.frame_length.source}")
        return [*facts, f"the dead maps have {self.chips_off} chip(s) off"] if self.chips_off else facts

    def frames_with(self, flag: FrameFlag) -> Records:
        return np.flatnonzero(self.frame_flags & int(flag))

    def frame_warnings(self) -> dict[str, str]:
        """By the kind of fault."""
        warnings = {}
        for flag, fault in SKIPPED_FRAMES.items():
            if numbers := list(map(str, self.frames_with(flag))):
                warnings[fault] = f"{len(numbers)} readout frame(s) with {fault} are skipped: {first_few(numbers)}"
        if self.in_no_frame:
            warnings["no frame"] = f"{self.in_no_frame} clusters lie in no readout frame, and are left out"
        if self.frame_length and self.doubts_frame_length:
            length, source = self.frame_length
            warnings["length"] = f"no frame begins {length} BC after another, although that is their length by {source}"
        return warnings

    def key_warnings(self) -> list[str]:
        if self.tracks_without_keys is None:
            return []
        return [f"{self.track_yield}, since the keys cut so hard; without them there are {self.tracks_without_keys}"]

    def lines(self, seed: int = 0) -> list[str]:
        counts, times = self.overall.counts, self.overall.milliseconds
        frames, vertices, upc = len(self.frame_flags), len(self.vertex_is_upc), np.count_nonzero(self.vertex_is_upc)
        by_clusters = np.count_nonzero(self.frame_flags & FrameFlag.MASKED_BY_CLUSTERS)
        by_vertices = np.count_nonzero(self.frame_flags & FrameFlag.MASKED_BY_VERTICES)
        lines = [
            f" - Cluster decoding completed in: {times['decoding']:.2f} ms",
            f" - Noise: {self.noise['clusters'].sum()} clusters left out in {times['noise']:.2f} ms",
            f" - Repeats: {self.repeats} clusters of pixels that have stayed fired left out",
            *(f" - {text}" for text in self.frame_warnings().values()),
            f" - TimeFrame initialisation completed in: {times['index tables']:.2f} ms",
            f"=== ITS {self.device} Seeding vertexer iteration 0 summary:",
            f" - {self.device} Vertexer: selected {counts['lines']} tracklets in: {times['lines']:.2f} ms",
            f" - {self.device} Vertexer: found {vertices} vertices in: {times['vertices']:.2f} ms",
            f" - Vertex seeding total elapsed time: {times['beam'] + times['lines'] + times['vertices']:.2f} ms for "
            f"{vertices} ({vertices - upc} + {upc}) vertices found in {self.frames_with_vertices}/{frames} ROFs",
            f"FastMultEst: rejected {by_clusters + by_vertices}/{frames} ROFs: "
            f"random/mult.sel:{by_clusters} (seed {seed}), vtx.sel:{by_vertices}",
            f" - Beam position computed for the TF: {self.beam[0]:.5f}, {self.beam[1]:.5f}",
        ]
        for number, section in enumerate(self.iterations):
            found, stages = section.counts, section.milliseconds
            lines += [
                f"==== ITS {self.device} Tracking iteration {number} summary ====",
                f" - Tracklet finding: {found['tracklets']} tracklets found, timed with the cells",
                f" - Cell finding: {found['cells']} cells found in {stages['cells']:.2f} ms",
                f" - Neighbours finding: {found['neighbours']} neighbours found in {stages['roads']:.2f} ms",
                f" - Track finding: {found['tracks']} tracks found in {stages['selection']:.2f} ms",
            ]
        rejected = self.rejected_by_fit
        reasons = ", ".join(f"{reason}: {count}" for reason, count in rejected.items())
        return [
            *lines,
            f" - Outliers: {counts['outliers']} taken off their tracks in {times['outliers']:.2f} ms",
            f" - Track fit: {sum(rejected.values())} tracks rejected in {times['fit']:.2f} ms"
            + (reasons and f" ({reasons})"),
        ]


def noise_warnings(sources: Records) -> list[str]:
    """`sources` are NOISE_SOURCE records."""
    kinds = {"hot pixel(s)": sources[sources["frame"] < 0], "burst(s) of noise": sources[sources["frame"] >= 0]}
    warnings = []
    for name, found in kinds.items():
        if len(found):
            chips, counts = np.unique(found["chip"], return_counts=True)
            places = [f"{counts[at]} on chip {chips[at]}" for at in np.argsort(-counts, kind="stable")]
            warnings.append(
                f"{found['clusters'].sum()} clusters of {len(found)} {name} are left out: {first_few(places)}"
            )
    return warnings


def new_tallies(backend: Backend, count: int = 1) -> Array:
    return backend.zeros(count * _TALLY_SIZE, np.uint64)


class Recorder(StageTimer):
    """Collects one Section. It lives no longer than the pool's present level."""

    def __init__(self, backend: Backend, tally: Array, sibling: StageTimer | None = None) -> None:
        super().__init__(backend, sibling)
        self.tally = tally


class Recorders:
    """One for the stages that run once per slice, and one for each iteration. Their tallies are one array."""

    def __init__(self, backend: Backend, iterations: int) -> None:
        self.tallies = new_tallies(backend, 1 + iterations)
        first, *others = (self.tallies[at : at + _TALLY_SIZE] for at in range(0, self.tallies.size, _TALLY_SIZE))
        self.overall = Recorder(backend, first)
        self.iterations = [Recorder(backend, tally, self.overall) for tally in others]

    def sections(self, tallies: Records) -> list[Section]:
        recorders = (self.overall, *self.iterations)
        return [Section(counts, one.milliseconds()) for counts, one in zip(counts_of(tallies), recorders, strict=True)]


def counts_of(tallies: Records) -> list[Counter[str]]:
    rows = tallies.reshape(-1, _CACHE_LINES, _LINE_LENGTH).sum(axis=1).tolist()
    return [Counter(dict(zip(_COUNTED, row, strict=False))) for row in rows]
