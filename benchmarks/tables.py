"""Markdown tables."""

from collections.abc import Iterable, Sequence

import click
from tabulate import tabulate


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return tabulate([list(map(_text, row)) for row in rows], header, "github", disable_numparse=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    click.echo(f"\n{markdown(header, rows)}")


def _text(cell: object) -> str:
    """Of a measured number, about three digits."""
    return f"{cell:,.{2 if cell < 10 else int(cell < 100)}f}" if isinstance(cell, float) else str(cell)
