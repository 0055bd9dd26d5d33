#!/usr/bin/env python3
"""Sends many small timeframes into a slow writer. Fails if one is lost or out of order, or if memory grows."""

import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import click
import psutil

_MOST_GROWTH = 1.02


@click.command(help=__doc__)
@click.option("--timeframes", default=100_000, show_default=True)
def main(timeframes: int) -> None:
    command = [sys.executable, Path(__file__).with_name("soak_workflow.py").resolve(), "--timeframes", str(timeframes)]
    megabytes = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        driver = psutil.Popen([*command, "--run", "--quiet"], cwd=folder, stdin=subprocess.DEVNULL)
        while driver.poll() is None:
            time.sleep(0.25)
            with suppress(psutil.Error):
                for process in (driver, *driver.children()):
                    if process is driver or "--id" in process.cmdline():
                        name = "driver" if process is driver else process.cmdline()[-1]
                        megabytes[name].append(process.memory_info().rss / 1e6)
        totals = [] if driver.returncode else Path(folder, "totals.txt").read_text().split()
    if totals != [str(256 * (counter + 1)) for counter in range(timeframes)]:
        raise click.ClickException("the output does not have each timeframe once and in order")
    click.echo(f"\nAll {timeframes} timeframes are in the output, in order.\n\nprocess   MB at a third   most MB after")
    growth = []
    for name, series in megabytes.items():
        early, most = series[len(series) // 3], max(series[len(series) // 3 :])
        growth.append(most / early)
        click.echo(f"{name:10}{early:13.1f}{most:16.1f}")
    if max(growth) > _MOST_GROWTH:
        raise click.ClickException(f"a process has grown by a factor of {max(growth):.3f}")


if __name__ == "__main__":
    main()
