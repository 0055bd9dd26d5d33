"""o2flow-track-points: tracks a table of space points, without a workflow."""

from pathlib import Path
from typing import Any

import click

from o2flow.devices.common.options import BACKENDS, GPU_DEVICE
from o2flow.errors import UserError
from o2flow.framework.declaring.key_values import parse_key_values
from o2flow.io.access import writing
from o2flow.io.kinds import RESULT_TABLE
from o2flow.io.outputs import Outputs
from o2flow.io.provenance import Provenance
from o2flow.io.tables.table_file import table_writer
from o2flow.its.files.point_table import read_points
from o2flow.its.files.result_tables import track_columns, vertex_columns
from o2flow.its.loose_points import PointError
from o2flow.tracking import TrackingResult, track_points
from o2flow.workflows.tool import Tool, clean_up_at_sigterm, tool

_PATH = click.Path(path_type=Path)


@tool(Tool, show_default=True)
@click.argument("points", type=_PATH)
@click.option("--detector", required=True, metavar="NAME_OR_FILE", help="its2, its3, alice3 or a TOML file.")
@click.option("-o", "--output", type=_PATH, default="tracks.csv", help="The table of tracks, .csv or .parquet.")
@click.option("--vertices", type=_PATH, help="Also write a table of vertices.")
@click.option("--bz", type=float, help="Field in kG. By default the detector's nominal one.")
@click.option("--tracking-mode", "mode", metavar="MODE", help="async (the default), the quicker sync, or cosmics.")
@click.option("--beam-type", default="pp", help="pp or PbPb, which chooses the vertexer's cuts.")
@click.option("--configKeyValues", "key_values", multiple=True, help='O2\'s keys, as "Group.key=value;…".')
@click.option("--gpu-device", type=click.Choice(list(BACKENDS), False), default="cpu", help=GPU_DEVICE.help)
def main(
    points: Path, output: Path, vertices: Path | None, key_values: tuple[str, ...], gpu_device: str, **settings: Any
) -> None:
    """Find tracks and vertices among the space points in POINTS, a CSV or Parquet table.

    It needs the columns x, y and z in cm, and may have layer, frame (or event), timeframe, sigma_rphi and sigma_z.

    Example:
        o2flow-sim --output-dir sample --detector alice3
        o2flow-track-points sample/points.csv --detector alice3 -o tracks.csv
    """
    clean_up_at_sigterm()
    outputs = [output, *([vertices] if vertices else [])]
    try:
        writers = [table_writer(path) for path in outputs]
        with Outputs([points, Path(settings["detector"])]) as files:
            temporaries = [files.stage(path, RESULT_TABLE) for path in outputs]
            settings |= {"keys": parse_key_values(";".join(key_values)), "device": BACKENDS[gpu_device]}
            result = _track(points, **settings)
            tables = track_columns(result.tracks, result.point_indices), vertex_columns(result.vertices)
            for path, temporary, write, columns in zip(outputs, temporaries, writers, tables, strict=False):
                with writing(path):
                    write(temporary, columns)
            files.publish(Provenance(("o2flow-track-points",), settings | {"points": points, "bz": result.bz}))
    except MemoryError as error:
        raise click.ClickException("out of memory: split the table, or give it a timeframe column") from error
    for warning in result.warnings:
        click.echo(f"Warning: {warning}", err=True)
    click.echo(
        f"Found {len(result.tracks):,} tracks and {len(result.vertices):,} vertices at {result.bz:g} kG,"
        f" and wrote {' and '.join(map(str, outputs))}"
    )


def _track(path: Path, **settings: Any) -> TrackingResult:
    table = read_points(path)
    if table.ignored:
        click.echo(f"Columns that are not used: {', '.join(table.ignored)}", err=True)
    try:
        return track_points(**{**table.columns, **settings})
    except PointError as error:
        raise UserError(f"{path}, {table.place(error.index)}: {error.problem}") from error
