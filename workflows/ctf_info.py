"""o2flow-ctf-info"""

import json
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta

import click

from o2flow.ctf.summary import Summary, errors_in, summarise_file
from o2flow.devices.ctf.specs import FILE_REGEX
from o2flow.io.input_lists import Inputs
from o2flow.workflows.tool import Tool, tool

_JSON_VERSION = 1
_CHECKSUMS = {"all": "with checksums", "none": "without checksums", "incomplete": "with too few checksums to use"}
_EPOCH, _YEAR_10000_MS = datetime(1970, 1, 1, tzinfo=UTC), 253_402_300_800_000


@tool(Tool)
@click.argument("inputs", nargs=-1, required=True)
@click.option(f"--{FILE_REGEX.name}", "file_regex", default=FILE_REGEX.default, show_default=True, help=FILE_REGEX.help)
@click.option("--columns", is_flag=True, help="Also list each column, with its size and how it is stored.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, which always has the columns.")
@click.option("--verify", is_flag=True, help="Read all data, and fail unless it matches the file's checksums.")
def main(inputs: tuple[str, ...], file_regex: str, columns: bool, as_json: bool, verify: bool) -> None:
    """List the timeframes of CTF files, with their detectors, counts and sizes, and verify their checksums.

    INPUTS are files, directories, URLs and text lists, as for --ctf-input. No column is decoded. The exit code is 1 if
    anything cannot be read.

    Example:
        o2flow-sim --output-dir sample --ctf
        o2flow-ctf-info sample --verify
    """
    files = Inputs(inputs, file_regex)
    for warning in files.warnings:
        click.echo(f"Warning: {warning}", err=True)
    summaries, has_failed = [], False
    for summary in (summarise_file(name, verify) for name in files.names):
        if as_json:
            summaries.append(summary)
        elif "checksums" in summary:
            click.echo("\n".join(_lines(summary, columns)))
        for error in errors_in(summary):
            click.echo(f"Error: {error}", err=True)
            has_failed = True
    if as_json:
        click.echo(json.dumps({"version": _JSON_VERSION, "files": summaries}))
    sys.exit(int(has_failed))


def _lines(summary: Summary, with_columns: bool) -> Iterator[str]:
    checksums = "checksums verified" if summary.get("verified") else _CHECKSUMS[summary["checksums"]]
    yield f"{summary['file']}: {len(summary['timeframes'])} timeframes, {checksums}"
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for timeframe in summary["timeframes"]:
        if "error" in timeframe:
            yield f"  Timeframe {timeframe['entry']}: not readable"
            continue
        timing = "run {run}, tfCounter {tfCounter}, firstTForbit {firstTForbit}, creationTime {creationTime}"
        yield f"  Timeframe {timeframe['entry']}: {timing.format_map(timeframe)}{_date(timeframe['creationTime'])}"
        for name, detector in timeframe["detectors"].items():
            figures = detector.get("counts", {}) | {key: detector[key] for key in detector.keys() & {"bytes"}}
            totals[name].update({"timeframes": 1, **figures})
            yield f"    {name}: {_listed(figures) or 'not readable'}{_coding(detector)}"
            for column, facts in detector.get("columns", {}).items() if with_columns else ():
                yield f"      {column:18}{facts['storage']:7}{facts['values']:11} values{facts['bytes']:11} bytes"
    for name, total in totals.items():
        yield f"  All {name}: {_listed(total)}"


def _coding(detector: Summary) -> str:
    """What sets it apart from a plain CTF of version 1.0."""
    facts = [f"ANS {version}"] if (version := detector.get("ansVersion", "1.0")) != "1.0" else []
    if stamp := detector.get("dictTimeStamp"):
        facts.append(f"needs the dictionary of time stamp {stamp}{_date(1000 * stamp)}")
    if detector.get("staggered"):
        facts.append("staggered layers")
    return "".join(f"; {fact}" for fact in facts)


def _listed(figures: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {name.replace('_', ' ')}" for name, count in figures.items())


def _date(milliseconds: int) -> str:
    is_date = 0 < milliseconds < _YEAR_10000_MS
    return f" ({_EPOCH + timedelta(milliseconds=milliseconds):%Y-%m-%d %H:%M:%S} UTC)" if is_date else ""
