"""o2flow-benchmark: times a job on this machine."""

import json
from pathlib import Path
from typing import Any

import click

from o2flow.compute.backends import open_backend
from o2flow.devices.its_specs import BACKENDS
from o2flow.errors import UserError
from o2flow.framework.key_values import parse_key_values
from o2flow.framework.snapshot import snapshot_directory
from o2flow.its.benchmark import benchmark_tracker, join_frames
from o2flow.its.cluster_file import CLUSTER_FILE_NAME, ClusterFile
from o2flow.its.condition_files import read_conditions
from o2flow.its.records import Clusters
from o2flow.its.settings import MAX_THREADS, make_settings


@click.group(context_settings={"show_default": True, "help_option_names": ["-h", "--help"]})
@click.version_option(package_name="o2flow")
def main() -> None:
    """Time a job with the production settings, from host memory to host memory."""


@main.command()
@click.option("--input-dir", type=click.Path(path_type=Path), default=".", help=f"Holds {CLUSTER_FILE_NAME}.")
@click.option("--condition-backend", metavar="file://DIR", help="By default $ALICEO2_CCDB_LOCALCACHE, else ./ccdb.")
@click.option("--beam-type", type=click.Choice(["pp", "PbPb"]), default="pp")
@click.option("--tracking-mode", help="sync (the default) or async.")
@click.option("--max-tf", type=click.IntRange(1), help="Take only the first so many timeframes.")
@click.option("--repeat-frames", type=click.IntRange(1), help="Join so many copies of all frames into one timeframe.")
@click.option("--gpu-device", type=click.Choice(list(BACKENDS), case_sensitive=False), default="cpu")
@click.option("--threads", type=click.IntRange(1, MAX_THREADS), help="Of the CPU back end; 1 by default.")
@click.option("--configKeyValues", "key_values", default="", help='Parameters, as "Group.key=value;Group.key=value".')
@click.option("--seconds", type=click.FloatRange(0, 3600), default=2.0, help="Time at least this long.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def its(**options: Any) -> None:
    """Decode clusters, and find vertices and tracks."""
    try:
        settings = make_settings(
            options["tracking_mode"], options["beam_type"], parse_key_values(options["key_values"])
        )
        if settings.ignored_keys:
            click.echo(f"These keys have no meaning in o2flow: {', '.join(settings.ignored_keys)}", err=True)
        threads = options["threads"] or settings.threads
        backend = open_backend(BACKENDS[options["gpu_device"]], threads, settings.memory_limit)
        conditions = read_conditions(Path(snapshot_directory(options["condition_backend"])))
        timeframes = _read_timeframes(options["input_dir"] / CLUSTER_FILE_NAME, options["max_tf"])
        if options["repeat_frames"]:
            timeframes = [join_frames(timeframes, options["repeat_frames"])]
        figures = benchmark_tracker(backend, settings, conditions, timeframes, options["seconds"])
    except UserError as error:
        raise click.ClickException(str(error)) from error
    click.echo(json.dumps(figures) if options["as_json"] else _as_text(figures))


def _read_timeframes(path: Path, most: int | None) -> list[Clusters]:
    with ClusterFile(path) as file:
        if len(file) == 0:
            raise UserError(f"{path} holds no timeframe")
        return [file.read(entry) for entry in range(len(file))[:most]]


def _as_text(figures: dict[str, Any], indent: str = "") -> str:
    return "\n".join(
        f"{indent}{name}\n{_as_text(value, indent + '  ')}" if isinstance(value, dict) else f"{indent + name:22}{value}"
        for name, value in figures.items()
    )
