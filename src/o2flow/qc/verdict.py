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
from o2flow.qc.tpc import checks as tpc_checks
from o2flow.qc.tpc import occupancy
from o2flow.qc.tpc.measures import Bell, drift_length, mip_peak, velocity_error
from o2flow.qc.tpc.occupancy import Occupancy

TOO_LITTLE_DATA = "too little data"
_VERSION = 1


class Check(NamedTuple):
    name: str
    grade: Grade
    text: str


class TpcMeasures(NamedTuple):
    rows: Occupancy | None
    mip: Bell | None
    drift_length: Bell | None

    def as_json(self) -> dict[str, object]:
        rows = {f"{kind}_rows": getattr(self.rows, f"is_{kind}", ()) for kind in ("dead", "weak", "hot")}
        return {
            **{name: np.argwhere(each).tolist() for name, each in rows.items()},
            "mip": self.mip and {"position": round(self.mip.position, 3), "resolution": round(self.mip.width, 5)},
            "drift_velocity_error": self.drift_length and round(velocity_error(self.drift_length), 5),
        }


@dataclass(frozen=True)
class Verdict:
    word: str
    reasons: list[Check]
    checks: list[Check]
    layers: list[LayerChips]
    peaks: dict[Species, Peak | None]
    dispersion: float
    tpc: TpcMeasures
    subject: str  # of the log's lines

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
            "tpc": self.tpc.as_json(),
        }
        return json.dumps(content) + "\n"

    def log(self) -> None:
        write = log.warning if self.word in (Grade.BAD, Grade.DOUBTFUL) else log.info
        write("%s QC verdict: %s", self.subject, self.word)
        for reason in self.reasons:
            write("%s QC reason: %s", self.subject, reason.text)
        if self.not_judged:
            log.info("%s QC has not judged: %s", self.subject, ", ".join(self.not_judged))


def judge(run: Run) -> Verdict:
    repeats = dispersion(run)
    sums, layers = run.facts.trend.columns(repeats), survey_chips(run, repeats)
    peaks = {species: fit_peak(run, species, repeats) for species in (K0S, LAMBDA)}
    tpc_repeats = occupancy.dispersion(run) if run.entries("tpc_pt") else repeats
    tpc = TpcMeasures(occupancy.survey_rows(run, tpc_repeats), mip_peak(run), drift_length(run))
    of_its = {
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
    }
    of_tpc = {
        "TPC tracks": tpc_checks.tracks(run, tpc_repeats),
        "TPC fits": tpc_checks.fits(run, tpc_repeats),
        "TPC pointing": tpc_checks.pointing(run, tpc_repeats),
        "TPC drift": tpc_checks.drift(tpc.drift_length, tpc_repeats),
        "TPC dE/dx": tpc_checks.ionisation(run, tpc.mip, tpc_repeats),
    }
    findings = of_its if "ITS" in run.detectors else {}
    findings |= {"TPC rows": tpc_checks.rows(tpc.rows)} if tpc.rows or "TPC" in run.detectors else {}
    findings |= of_tpc if run.timeframes_of("tpc_pt") else {}
    findings["timeframes"] = checks.timeframes(run, sums)
    done = [Check(name, *finding) for name, each in findings.items() for finding in each]
    if reasons := [each for grade in (Grade.BAD, Grade.DOUBTFUL) for each in done if each.grade == grade]:
        word = reasons[0].grade.value
    elif (tracks := round(max(run.entries("pt") / repeats, run.entries("tpc_pt") / tpc_repeats))) < LEAST_TRACKS:
        text = f"Nothing is amiss so far, but a verdict needs {LEAST_TRACKS:,} tracks, and the run has {tracks}."
        word, reasons = TOO_LITTLE_DATA, [Check("tracks", Grade.OPEN, text)]
    else:
        word = Grade.GOOD.value
    return Verdict(word, reasons, done, layers, peaks, repeats, tpc, run.detectors[0])
