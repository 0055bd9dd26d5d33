"""The kinds of file that o2flow writes, and how it knows one of its own. The driver asks, so this needs no numpy.

A ROOT file or an .npz has the name of its format as its kind.
"""

import re
from contextlib import suppress
from pathlib import Path

from o2flow.errors import FormatError
from o2flow.io.formats import FORMAT_KEY
from o2flow.io.sidecars import read_sidecar

REPORT, METRICS, WORKFLOW, MERMAID = "report", "metrics", "saved-workflow", "mermaid-graph"
TIMEFRAMES, QC_PAGE, SIDECAR, CHECKPOINT = "timeframes", "qc-page", "provenance", "checkpoint"
JUNIT, TEST_METRICS = "junit", "system-test-metrics"
TASK_LOG, TASK_DONE, TASK_TIME, TASK_STATE = "task-log", "task-done", "task-time", "task-state"
FLAT, POINTS, RESULT_TABLE, DEVICE_OUTPUT = "flat-message", "points", "result-table", "device-output"

KNOWN_BY_SIDECAR = (FLAT, POINTS, RESULT_TABLE, DEVICE_OUTPUT)
WITH_SIDECAR = (*KNOWN_BY_SIDECAR, TIMEFRAMES)

TIMEFRAME_MAGIC = b"O2FLOWTF"

_JSON = rb'\{\s*"version": \d+,\s*'
_BEGINNINGS = {
    REPORT: _JSON + rb'"ending": "\w+",\s*"exit_code"',
    METRICS: _JSON + rb'"devices": \{',
    WORKFLOW: _JSON + rb'"note": "Nothing has run\.',
    SIDECAR: _JSON + rb'"o2flow": ',
    CHECKPOINT: _JSON + rb'"facts": ',
    MERMAID: rb'graph LR\n  device0\["',
    TIMEFRAMES: TIMEFRAME_MAGIC,
    QC_PAGE: rb"<!DOCTYPE html>.*&#34;o2flow&#34;: ",
    JUNIT: rb'<\?xml .*<property name="o2flow_format" value="junit ',
    TEST_METRICS: rb"success_SIM,conf=full_system_test_",
    TASK_LOG: rb"Running: ",
    TASK_DONE: rb'Command "',
    TASK_TIME: rb"#walltime ",
    TASK_STATE: rb"[^\n]* \(pid \d+\) is ",
}
_HEAD_BYTES, _PAGE_BYTES = 4096, 64 << 20  # a page has its record at its foot
# The version in the header tells our files from those that ROOT's hadd has made of them.
_OWN_ROOT_VERSIONS = (62400, 1_062_400)


def is_own_file(path: Path, kind: str) -> bool:
    """Whether o2flow, of any release, has written this file as one of that kind."""
    if kind in KNOWN_BY_SIDECAR:
        with suppress(FormatError):
            return (record := read_sidecar(path)) is not None and record["file"].get("kind", kind) == kind
        return False
    with path.open("rb") as stream:
        head = stream.read(_PAGE_BYTES if kind == QC_PAGE else _HEAD_BYTES)
    if kind in _BEGINNINGS:
        return bool(re.match(_BEGINNINGS[kind], head, re.DOTALL))
    key = FORMAT_KEY.encode()
    if head.startswith(b"root\0"):
        label = key + rb"\x18Collectable string class.{17}" + re.escape(kind.encode()) + rb" \d"
        return int.from_bytes(head[4:8]) in _OWN_ROOT_VERSIONS and bool(re.search(label, head, re.DOTALL))
    return head.startswith(b"PK") and key + b".npy" in head and f"{kind} ".encode("utf-32-le") in head
