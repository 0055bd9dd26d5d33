"""What the comparisons with O2 share."""

import json
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click


def beside_o2(description: str | None) -> Callable[[Callable[..., None]], click.Command]:
    """Makes a command of a function that takes folder, gpu_device, threads and details."""
    return click.command(
        help=description,
        params=[
            click.Argument(["folder"], type=click.Path(exists=True, file_okay=False, path_type=Path)),
            click.Option(["--gpu-device"], type=click.Choice(["cuda", "hip"]), help="Also time this GPU."),
            click.Option(["--threads"], multiple=True, type=int, default=[1], help="CPU threads; may be repeated."),
            click.Option(["--details"], type=click.File("w"), help="Gets every run's JSON, with the time per stage."),
        ],
    )


def our_backends(gpu_device: str | None, threads: list[int]) -> list[list[str]]:
    """The options of o2flow-benchmark for each."""
    return [["--threads", str(count)] for count in threads] + ([["--gpu-device", gpu_device]] if gpu_device else [])


def output_of(*command: object) -> Any:
    return json.loads(subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, check=True).stdout)
