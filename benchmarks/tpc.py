"""Times TPC decoding beside O2's CPU decoder, on O2's standard timeframe, and prints a Markdown table.

FOLDER holds O2's programs in tools/o2.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import click
from runs import beside_o2, our_backends, output_of


@beside_o2(__doc__)
def main(folder: Path, gpu_device: str | None, threads: list[int], details: Any) -> None:
    click.echo("| Program | ms | Times O2's speed on one thread | Pool, MB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        workload, rows = Path(scratch, "workload.flat"), []
        for count in sorted({1, *threads}):
            o2 = output_of(sys.executable, folder / "tools/o2/tpc.py", "bench", "--threads", count, "--keep", workload)
            rows.append((f"O2 2024, {count} thread(s)", 1000 * o2["sorted"]["seconds"], ""))
        for backend in our_backends(gpu_device, threads):
            ours = output_of("o2flow-benchmark", "tpc", "--infile", workload, *backend, "--json")
            rows.append((ours["hardware"]["backend"], ours["ms_per_timeframe"], f"{ours['pool_mb']:.0f}"))
            if details:
                print(json.dumps(ours), file=details)
    for program, milliseconds, megabytes in rows:
        click.echo(f"| {program} | {milliseconds:.1f} | {rows[0][1] / milliseconds:.1f} | {megabytes} |")


if __name__ == "__main__":
    main()
