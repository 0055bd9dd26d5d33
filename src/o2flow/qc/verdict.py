"""What a run's histograms say of its data, in a word and with reasons. Joined runs get the verdict of a single one."""

import json
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from o2flow.framework.log import log
from o2flow.qc import checks
from o2flow.qc.checks import LEAST_TRACKS, Grade
from o2flow.qc.chips import LayerChips, dispersion, survey_chips
from o2flow.qc.peaks import K0S, LAMBDA, Peak, Species, fit_peak
from o2flow.qc.run import Run
from o2flow.qc.staves import FIRST_CHIPS

TOO_LITTLE_DATA = "too little data"
_VERSION = 1


class Check(NamedTuple):
    name: str
    grade: Grade
    text: str


@dataclass(frozen=True)
class Verdict:
    word: str
    reasons: list[Check]
    checks: list[Check]
    layers: list[LayerChips]
    peaks: dict[Species, Peak | None]
    dispersion: float

    @property
    def not_judged(self) -> list[str]:
        """The checks for which the data has allowed no judgement at all."""
        judged = {each.name for each in self.checks if each.grade != Grade.OPEN}
        return list(dict.fromkeys(each.name for each in self.checks if each.name not in judged))

    def as_json(self) -> str:
        def chips(kind: str) -> list[int]:
            found = (FIRST_CHIPS[layer.number] + np.flatnonzero(getattr(layer, kind)) for layer in self.layers)
            return [chip for each in found for chip in each.tolist()]

        figures = "position", "position_error", "width", "decays", "decays_error"
        content = {
            "version": _VERSION,
            "verdict": self.word,
            "reasons": [each.text for each in self.reasons],
            "not_judged": self.not_judged,
            "checks": [each._asdict() for each in self.checks],
            "peaks": {
                species.histogram.removeprefix("mass_"): peak
                and {name: round(getattr(peak, name), 6) for name in figures}
                for species, peak in self.peaks.items()
            },
            "chips": {"dead": chips("is_dead"), "known_dead": chips("is_known"), "hot": chips("is_hot")},
        }
        return json.dumps(content) + "\n"

    def log(self) -> None:
        write = log.warning if self.word in (Grade.BAD, Grade.DOUBTFUL) else log.info
        write("ITS QC verdict: %s", self.word)
        for reason in self.reasons:
            write("ITS QC reason: %s", reason.text)
        if self.not_judged:
            log.info("ITS QC has not judged: %s", ", ".join(self.not_judged))


def judge(run: Run) -> Verdict:
    repeats = dispersion(run)
    sums, layers = run.facts.trend.columns(repeats), survey_chips(run, repeats)
    peaks = {species: fit_peak(run, species, repeats) for species in (K0S, LAMBDA)}
    findings = {
        "dead chips": checks.dead_chips(layers),
        "hot chips": checks.hot_chips(layers, repeats),
        "field": checks.field(run, peaks[K0S]),
        "alignment": checks.alignment(run, layers, repeats),
        "tracks": checks.tracks(run, sums, repeats),
        "vertices": checks.vertices(run, repeats),
        "K0S": checks.peak(run, K0S, peaks[K0S], repeats),
        "Lambda": checks.peak(run, LAMBDA, peaks[LAMBDA], repeats),
        "beam": checks.beam(sums),
        "yield": checks.steadiness(sums),
        "timeframes": checks.timeframes(run, sums),
    }
    done = [Check(name, *finding) for name, each in findings.items() for finding in each]
    if reasons := [each for grade in (Grade.BAD, Grade.DOUBTFUL) for each in done if each.grade == grade]:
        word = reasons[0].grade.value
    elif (tracks := round(run.entries("pt") / repeats)) < LEAST_TRACKS:
        text = f"Nothing is amiss so far, but a verdict needs {LEAST_TRACKS:,} tracks, and the run has {tracks}."
        word, reasons = TOO_LITTLE_DATA, [Check("tracks", Grade.OPEN, text)]
    else:
        word = Grade.GOOD.value
    return Verdict(word, reasons, done, layers, peaks, repeats)
