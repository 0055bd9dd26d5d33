"""its-qc.root: a run's histograms as TH1D and TH2D, and its facts as JSON."""

import json
from collections.abc import Sequence
from dataclasses import asdict, fields
from pathlib import Path

import numpy as np
import uproot
from hist import Hist, storage

from o2flow.errors import FormatError
from o2flow.files.access import writing
from o2flow.files.formats import Format
from o2flow.files.provenance import VERSION_ONLY, Provenance
from o2flow.files.root_file import root_directory, stored_format
from o2flow.framework.plain_data import rebuild
from o2flow.qc.curves import CURVES, Curve
from o2flow.qc.run import Display, Facts, Run
from o2flow.simulation.helix import Helices

QC_FORMAT = Format("its-qc", 1)
_FACTS = "facts"
_ROOT_SPELLING = str.maketrans({"η": "#eta", "φ": "#phi", "χ": "#chi", "λ": "#lambda", "µ": "#mu", "²": "^{2}"})


def write_run(path: Path, run: Run, provenance: Provenance = VERSION_ONLY) -> None:
    """Histograms without an entry are left out."""
    curves = {name: curve for name, make in CURVES.items() if np.isfinite((curve := make(run)).values).any()}
    with writing(path), path.open("w+b") as stream, uproot.recreate(stream, compression=uproot.ZLIB(1)) as file:
        file.update(QC_FORMAT.labels(provenance))
        file[_FACTS] = json.dumps(asdict(run.facts))
        file.update({name: _for_root(each) for name, each in run.histograms.items() if run.entries(name)})
        file.update({name: _for_root(_as_histogram(curve)) for name, curve in curves.items()})


def is_run_file(path: Path) -> bool:
    with root_directory(path) as directory:
        return (stored_format(directory) or "").startswith(QC_FORMAT.name)


def read_run(path: Path) -> Run:
    with root_directory(path) as directory:
        QC_FORMAT.check(stored_format(directory))
        run = Run(rebuild(Facts, json.loads(str(directory[_FACTS]))))
        if run.facts.display:
            _check_display(run.facts.display)
        for name, histogram in run.histograms.items():
            if name in directory:
                counts, room = directory[name].values(flow=True), histogram.values(flow=True)
                if counts.shape != room.shape or not (np.isfinite(counts) & (counts >= 0)).all():
                    raise FormatError(f"its histogram {name} has other bins, or values that are no counts")
                room[...] = counts
        return run


def merge_runs(parts: Sequence[Path], target: Path, provenance: Provenance) -> None:
    """The times and the graph are those of single workflows, and are left out."""
    total = read_run(parts[0])
    total.facts.overview = None
    for part in parts[1:]:
        total.add(read_run(part))
    write_run(target, total, provenance)


def _check_display(display: Display) -> None:
    track_columns = {*(field.name for field in fields(Helices)), "length", "pt"}
    for table, columns in ((display.tracks, track_columns), (display.vertices, set("xyz"))):
        if table.keys() != columns or len({len(values) for values in table.values()}) > 1:
            raise FormatError("its event display is damaged")


def _as_histogram(curve: Curve) -> Hist:
    histogram = Hist(curve.axis, storage=storage.Weight(), label=curve.label)
    histogram[...] = np.nan_to_num(np.stack([curve.values, ((curve.high - curve.low) / 2) ** 2], axis=-1))
    return histogram


def _for_root(histogram: Hist) -> Hist:
    """ROOT draws no UTF-8."""
    copy = histogram.copy()
    copy.label = (histogram.label or "").translate(_ROOT_SPELLING)
    for axis in copy.axes:
        axis.label = axis.label.translate(_ROOT_SPELLING)
    return copy
