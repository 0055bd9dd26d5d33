"""O2's times, as multiples of the release's. The two ran side by side once, and the release runs in each benchmark."""

from pathlib import Path

import click

# By workload: the row of the table.
_ROWS = {
    "PbPb, async": "ITS Pb-Pb, async",
    "PbPb, sync": "ITS Pb-Pb, sync",
    "pp, async": "ITS pp, async",
    "pp, sync": "ITS pp, sync",
    "TPC": "TPC decoding, sorted",
}
_O2, _RELEASE = "O2, one core", "0.2.0, one core"


def o2_per_release(folder: Path, workload: str) -> float:
    """On one core each."""
    page = folder / "docs/baselines.md"
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in page.read_text("utf-8").splitlines()]
    try:
        header = next(row for row in rows if _O2 in row and _RELEASE in row)
        times = dict(zip(header, next(row for row in rows if row[:1] == [_ROWS[workload]]), strict=True))
    except StopIteration:
        raise click.ClickException(f"{page} has no times of O2 and of the release for {_ROWS[workload]}") from None
    return float(times[_O2].replace(",", "")) / float(times[_RELEASE].replace(",", ""))
