"""its-qc.root: a run's histograms and curves, and its facts and verdict as JSON.

Any number of them may have been joined by hadd. It adds histograms, and keeps the strings of all its inputs as cycles
of one key. When it merges in steps, it keeps some of them several times. So the numbers of timeframes are a histogram
too, except in version 1.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict, fields, replace
from functools import reduce
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from hist import Hist, axis

from o2flow.errors import FormatError
from o2flow.io.formats import FORMAT_KEY, Format
from o2flow.io.provenance import VERSION_ONLY, Provenance
from o2flow.io.root.reading import root_directory, stored_format
from o2flow.io.root.writer import RootWriter
from o2flow.qc.curves import CURVES, Floats
from o2flow.qc.facts import TIMEFRAME_COUNTS, Display, Facts, joined
from o2flow.qc.root_objects import store_counts, store_curve
from o2flow.qc.run import Run
from o2flow.qc.trend import Trend
from o2flow.qc.verdict import Verdict, judge
from o2flow.track.helix import Helices

QC_FORMAT = Format("its-qc", 4, also_read=(1, 2, 3))
_FACTS, _TIMEFRAMES, _VERDICT = "facts", "timeframes", "verdict"
_MOST_COUNTS = 2.0**62
_TIMEFRAMES_AXIS = axis.Regular(
    len(TIMEFRAME_COUNTS), 0, len(TIMEFRAME_COUNTS), label="all, dropped, with TPC clusters"
)


def write_run(path: Path, run: Run, provenance: Provenance = VERSION_ONLY, verdict: Verdict | None = None) -> None:
    """Histograms without an entry are left out."""
    with RootWriter(path, QC_FORMAT, provenance) as writer:
        writer.store_text(_FACTS, json.dumps({"version": QC_FORMAT.version, **asdict(run.facts)}))
        writer.store_text(_VERDICT, (verdict or judge(run)).as_json())
        store_counts(writer, _TIMEFRAMES, Hist(_TIMEFRAMES_AXIS, data=np.array(run.facts.counts, float)))
        for name, histogram in run.histograms.items():
            if histogram.values(flow=True).any():
                store_counts(writer, name, histogram)
        for name, make in CURVES.items():
            if np.isfinite((curve := make(run)).values).any():
                store_curve(writer, name, curve)


def is_run_file(path: Path) -> bool:
    with root_directory(path) as directory:
        return (stored_format(directory) or "").startswith(QC_FORMAT.name)


def read_run(path: Path) -> Run:
    with root_directory(path) as directory:
        formats: set[str | None] = {*_all_cycles(directory, FORMAT_KEY)} or {None}
        for stored in formats:
            QC_FORMAT.check(stored)
        texts = _all_cycles(directory, _FACTS)
        run = Run(_total_facts(directory, texts))
        for name, histogram in run.histograms.items():
            if name in directory:
                histogram.values(flow=True)[...] = _counts(directory, name, histogram)
        if len(texts) == 1 and _is_of_first_format(texts[0]):
            _check_is_one_run(directory, run)
        return run


def read_runs(parts: Sequence[Path]) -> Run:
    """As if one run had had all their timeframes."""
    return reduce(Run.joined_with, map(read_run, parts))


def merge_runs(parts: Sequence[Path], target: Path, provenance: Provenance) -> None:
    write_run(target, read_runs(parts), provenance)


def _all_cycles(directory: Any, name: str) -> list[str]:
    keys = directory.keys(recursive=False, filter_name=name)
    return [str(directory[key]) for key in sorted(keys, key=lambda key: int(key.rpartition(";")[2]))]


def _total_facts(directory: Any, texts: list[str]) -> Facts:
    if not texts:
        raise FormatError(f"it has no key {_FACTS!r}")
    distinct = {text: _facts(text) for text in texts}
    uncounted = [text for text in texts if _is_of_first_format(text)]
    if len(texts) > 2 and len(set(uncounted)) < len(uncounted):  # a merge in steps leaves at least three cycles
        raise FormatError(
            "it has been joined from files of o2flow 0.2, and holds the facts of one more than once. hadd does that "
            "with -a or -n and for very many files, so the number of timeframes is unknown. Join the files in one "
            "call of hadd, or first renew each with --infile OLD --outfile NEW."
        )
    counts = sum((np.array(distinct[text].counts) for text in uncounted), np.zeros(len(TIMEFRAME_COUNTS), int))
    if len(uncounted) < len(texts) or _TIMEFRAMES in directory:
        counts += _counts(directory, _TIMEFRAMES, Hist(_TIMEFRAMES_AXIS))[1:-1].astype(int)
    total = replace(reduce(joined, distinct.values()), **dict(zip(TIMEFRAME_COUNTS, counts.tolist(), strict=True)))
    has_every_part = sum(distinct[text].timeframes for text in texts) >= total.timeframes  # rootcp keeps only one cycle
    return total if has_every_part else replace(total, run_numbers=(), overview=None, trend=Trend())


def _is_of_first_format(facts_text: str) -> bool:
    return "version" not in json.loads(facts_text)


def _facts(text: str) -> Facts:
    facts = msgspec.convert(json.loads(text), Facts, str_keys=True)
    if facts.display:
        _check_display(facts.display)
    return facts


def _counts(directory: Any, name: str, like: Hist) -> Floats:
    counts: Floats = directory[name].values(flow=True)
    least = -_MOST_COUNTS if name.startswith("stave_sums") else 0
    if counts.shape != like.values(flow=True).shape or not ((counts >= least) & (counts < _MOST_COUNTS)).all():
        raise FormatError(f"its histogram {name} has other bins, or values that are no counts")
    return counts


def _check_is_one_run(directory: Any, run: Run) -> None:
    """In version 1 the curves are TH1D, so they show whether files have been added up."""
    for name in "efficiency_pt", "fake_rate_pt":
        if name in directory and not np.allclose(directory[name].values(), np.nan_to_num(CURVES[name](run).values)):
            raise FormatError(
                "it has been joined from files of o2flow 0.2, but has kept the facts of only one, so the number of "
                "timeframes is unknown. Use the file as hadd has written it."
            )


def _check_display(display: Display) -> None:
    track_columns = {*(field.name for field in fields(Helices)), "length", "pt"}
    tables = [(each.tracks, track_columns) for each in (display, display.tpc) if each]
    for table, columns in (*tables, (display.vertices, set("xyz"))):
        if table.keys() != columns or len({len(values) for values in table.values()}) > 1:
            raise FormatError("its event display is damaged")
