"""JUnit XML, as CI systems read it."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from junitparser import Failure, JUnitXml, Properties, Property, Skipped, TestCase, TestSuite

from o2flow.errors import FormatError
from o2flow.io.access import open_regular_file, reading
from o2flow.io.formats import FORMAT_KEY, Format
from o2flow.io.provenance import VERSION_ONLY, Provenance

JUNIT_FORMAT = Format("junit", 1)
PASSED, FAILED, SKIPPED = "passed", "failure", "skipped"
_LARGEST_BYTES = 16 << 20
_NOT_IN_XML = re.compile("[^\t\n\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


@dataclass(frozen=True)
class Case:
    group: str
    name: str
    outcome: str
    message: str = ""
    details: str = ""  # of a failure
    seconds: float = 0.0
    figures: dict[str, float] = field(default_factory=dict)


def to_junit(suite_name: str, cases: Sequence[Case], provenance: Provenance = VERSION_ONLY) -> bytes:
    suite, document, content = TestSuite(suite_name), JUnitXml(), io.BytesIO()
    for name, text in JUNIT_FORMAT.labels(provenance).items():
        suite.add_property(name, _escaped(text))
    suite.add_testcases(list(map(_element, cases)))
    document.add_testsuite(suite)
    document.write(content)
    return content.getvalue()


def read_junit(path: Path) -> list[Case]:
    """Of a file that `to_junit` has made."""
    with reading(path), open_regular_file(path) as stream:
        if path.stat().st_size > _LARGEST_BYTES:
            raise FormatError(f"it is over the limit of {_LARGEST_BYTES} bytes")
        suites = list(JUnitXml.fromfile(stream))
        JUNIT_FORMAT.check({each.name: each.value for suite in suites for each in suite.properties()}.get(FORMAT_KEY))
        return [_case(element) for suite in suites for element in suite]


def _element(case: Case) -> TestCase:
    element = TestCase(_escaped(case.name), _escaped(case.group), round(case.seconds, 2))
    if case.figures:
        element.append(figures := Properties())
        figures.extend(Property(*figure) for figure in case.figures.items())
    if case.outcome != PASSED:
        element.append(result := (Failure if case.outcome == FAILED else Skipped)(_escaped(case.message)))
        result.text = _escaped(case.details)
    elif case.message:
        element.system_out = _escaped(case.message)
    return element


def _case(element: TestCase) -> Case:
    outcome, message, details = PASSED, element.system_out, ""
    for result in element.result:
        outcome, message, details = SKIPPED if element.is_skipped else FAILED, result.message, result.text
    figures = {each.name: float(each.value) for each in element.child(Properties) or ()}
    return Case(element.classname, element.name, outcome, message or "", details or "", float(element.time), figures)


def _escaped(text: str) -> str:
    """XML cannot hold control characters, so they are spelt out."""
    return _NOT_IN_XML.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
