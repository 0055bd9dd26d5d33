"""Times ITS reconstruction on the standard timeframes, beside O2's CPU tracker, and prints a Markdown table.

FOLDER holds reference/its/{pp,pbpb}, reference/ccdb, and O2's programs in tools/o2.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import click
from runs import beside_o2, our_backends, output_of

# Beam type: the sample, and the options that make the standard timeframe of it.
WORKLOADS = {"PbPb": ("pbpb", ["--repeat-frames", "4"]), "pp": ("pp", ["--max-tf", "1"])}


def print_row(workload: str, program: str, milliseconds: float, o2_milliseconds: float, megabytes: float) -> None:
    click.echo(
        f"| {workload} | {program} | {milliseconds:.1f} | {o2_milliseconds / milliseconds:.1f} | {megabytes:.0f} |"
    )


@beside_o2(__doc__)
def main(folder: Path, gpu_device: str | None, threads: list[int], details: Any) -> None:
    conditions, o2_tools = folder / "reference/ccdb", folder / "tools/o2"
    click.echo("| Timeframe | Program | ms | Times O2's speed | Memory, MB |\n|---|---|---|---|---|")
    for beam_type, (name, size) in WORKLOADS.items():
        sample = folder / "reference/its" / name
        with tempfile.NamedTemporaryFile(suffix=".npz") as points:
            subprocess.run([sys.executable, o2_tools / "its_points.py", sample, conditions, points.name], check=True)
            for mode in ("async", "sync"):
                workload, common = f"{beam_type}, {mode}", ["--beam-type", beam_type, *size]
                o2 = output_of(sys.executable, o2_tools / "its.py", points.name, "--mode", mode, *common)
                o2_milliseconds = 1000 * o2["seconds"]["total"]
                print_row(
                    workload, "O2 2024, 1 thread", o2_milliseconds, o2_milliseconds, o2["peak_rss_mb"] * 2**20 / 1e6
                )
                inputs = ["--input-dir", sample, "--condition-backend", f"file://{conditions}", "--tracking-mode", mode]
                for backend in our_backends(gpu_device, threads):
                    ours = output_of("o2flow-benchmark", "its", *inputs, *common, *backend, "--json")
                    program = ours["hardware"]["backend"]
                    print_row(workload, program, ours["ms_per_timeframe"], o2_milliseconds, ours["peak_memory_mb"])
                    if details:
                        print(json.dumps(ours), file=details)


if __name__ == "__main__":
    main()
