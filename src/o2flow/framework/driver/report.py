"""--report: how the run has ended, as JSON. docs/reference/files.md describes the keys."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec

from o2flow.errors import without_passwords
from o2flow.framework.driver.accounts import Account
from o2flow.framework.driver.failures import Failure
from o2flow.framework.driver.fleet import Fleet
from o2flow.framework.driver.outcome import Outcome
from o2flow.framework.driver.pace import pace_of
from o2flow.framework.planning.recorded_settings import provenance_of
from o2flow.framework.processes.board import Row
from o2flow.framework.processes.whole_files import write_whole
from o2flow.io.kinds import REPORT
from o2flow.io.provenance import VERSION_ONLY

REPORT_VERSION = 1


def write_report(path: Path, outcome: Outcome, fleet: Fleet | None = None, seconds: float = 0.0) -> None:
    fatal = outcome.fatal_failures
    content = {
        "version": REPORT_VERSION,
        "ending": outcome.ending,
        "exit_code": outcome.exit_code,
        "interrupted_by": outcome.interruption and outcome.interruption.name,
        "seconds": round(seconds, 3),
        "timeframes": _counts(outcome.accounts.total),
        "timeframes_by_last_device": {account.device: _counts(account) for account in outcome.accounts.ends},
        "dropped": [msgspec.structs.asdict(drop) for drop in outcome.accounts.drops],
        "counts": counts_of(fleet) if fleet else {},
        "progress": [(round(time, 6), done) for time, done in fleet.timeline.points()] if fleet else [],
        "closed_seconds": fleet.timeline.closed_seconds if fleet else None,
        "pace": pace._asdict() if fleet and (pace := pace_of(fleet.plan, fleet.board)) else None,
        "outputs": outcome.outputs,
        "cut": outcome.why_cut,
        "first_failure": _failures(fatal)[0] if fatal else None,
        "later_failures": _failures(fatal[1:]),
        "recovered_failures": _failures([failure for failure in outcome.failures if failure.recovered]),
        "stalled": outcome.stalled,
        "warnings": [asdict(each) for each in fleet.warnings.folded()] if fleet else [],
        "devices": _devices(fleet) if fleet else [],
        "provenance": (provenance_of(fleet.plan) if fleet else VERSION_ONLY).as_dict(),
    }
    write_whole(path, without_passwords(json.dumps(content, indent=1)) + "\n", REPORT)


def write_setup_report(path: str, cause: str) -> None:
    write_report(Path(path), Outcome("failed", 1, failures=[Failure("setup", cause)]))


def counts_of(fleet: Fleet) -> dict[str, int]:
    """What the devices have counted, such as tracks."""
    counts: Counter[str] = Counter()
    for name in fleet.plan.seats:
        counts.update(fleet.board[name].counted())
    return dict(counts)


def _counts(account: Account) -> dict[str, int]:
    return {"read": account.read, "written": account.written, "dropped": account.dropped, "lost": account.lost}


def _failures(failures: Sequence[Failure]) -> list[Mapping[str, Any]]:
    private = ("recovered", "monotonic_time")
    return [{key: value for key, value in asdict(failure).items() if key not in private} for failure in failures]


def _times(row: Row) -> dict[str, Any]:
    """Means for one timeframe."""
    share = 1 / (row.tally.handled or 1)
    stages = {stage: round(total * share, 4) for stage, total in row.stage_milliseconds().items()}
    return {"work_ms": round(1e3 * row.work_seconds * share, 4), "stage_ms": stages}


def _devices(fleet: Fleet) -> list[Mapping[str, Any]]:
    return [
        {
            "id": process.id,
            "name": process.device,
            "pid": process.pid,
            "exit_code": process.exit_code,
            "stopped_by_driver": process.was_stopped,
            "restarts": process.launch.restarts,
            "timeframes": fleet.board[process.id].tally.handled,
            **_times(fleet.board[process.id]),
            "peak_memory_mb": process.peak_memory_mb,
            "cpu_seconds": process.cpu_seconds,
        }
        for process in fleet.current.values()
    ]
