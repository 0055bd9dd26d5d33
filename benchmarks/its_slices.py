"""Times a Pb-Pb timeframe of ten times the usual size within a memory limit, beside the usual one.

FOLDER holds reference/its/pbpb and reference/ccdb.
"""

import json
from pathlib import Path
from typing import Any

import click
from runs import beside_o2, our_backends, output_of

USUAL_COPIES, FACTOR, LIMIT = 4, 10, 2_000_000_000


@beside_o2(__doc__)
def main(folder: Path, gpu_device: str | None, threads: list[int], details: Any) -> None:
    reference = folder / "reference"
    command = [
        *("o2flow-benchmark", "its", "--input-dir", reference / "its/pbpb", "--json"),
        *("--condition-backend", f"file://{reference}/ccdb", "--beam-type", "PbPb", "--tracking-mode", "async"),
        *("--configKeyValues", f"ITSCATrackerParam.maxMemory={LIMIT}"),
    ]
    click.echo("| Program | Usual, ms | Large, ms | Ratio | Slices | Pool, MB |\n|---|---|---|---|---|---|")
    for backend in our_backends(gpu_device, threads):
        usual, large = (output_of(*command, *backend, "--repeat-frames", USUAL_COPIES * size) for size in (1, FACTOR))
        before, after = usual["ms_per_timeframe"], large["ms_per_timeframe"]
        click.echo(
            f"| {large['hardware']['backend']} | {before:.1f} | {after:.1f} | {after / before:.1f} "
            f"| {large['slices']} | {large['pool_mb']:.0f} |"
        )
        if details:
            print(json.dumps(usual), json.dumps(large), sep="\n", file=details)


if __name__ == "__main__":
    main()
