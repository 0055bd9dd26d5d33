"""JUnit XML, as CI systems read it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

from o2flow.errors import FormatError
from o2flow.io.access import open_regular_file, reading
from o2flow.io.formats import FORMAT_KEY, Format
from o2flow.io.provenance import VERSION_ONLY, Provenance

JUNIT_FORMAT = Format("junit", 1)
PASSED, FAILED, SKIPPED = "passed", "failure", "skipped"  # the last two are also the elements' names
_LARGEST_BYTES = 16 << 20
_NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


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
    outcomes = [case.outcome for case in cases]
    totals = {"tests": len(cases), "failures": outcomes.count(FAILED), "errors": 0, "skipped": outcomes.count(SKIPPED)}
    root = ElementTree.Element("testsuites")
    suite = _add(root, "testsuite", name=suite_name, time=f"{sum(case.seconds for case in cases):.2f}", **totals)
    labels = _add(suite, "properties")
    for name, text in JUNIT_FORMAT.labels(provenance).items():
        _add(labels, "property", name=name, value=text)
    for case in cases:
        element = _add(suite, "testcase", classname=case.group, name=case.name, time=f"{case.seconds:.2f}")
        if case.figures:
            properties = _add(element, "properties")
            for name, value in case.figures.items():
                _add(properties, "property", name=name, value=value)
        if case.outcome != PASSED:
            _add(element, case.outcome, message=case.message).text = _NOT_IN_XML.sub("?", case.details)
        elif case.message:
            _add(element, "system-out").text = _NOT_IN_XML.sub("?", case.message)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True)) + b"\n"


def read_junit(path: Path) -> list[Case]:
    """Of a file that `to_junit` has made."""
    with reading(path), open_regular_file(path) as stream:
        if path.stat().st_size > _LARGEST_BYTES:
            raise FormatError(f"it is over the limit of {_LARGEST_BYTES} bytes")
        root = ElementTree.parse(stream).getroot()
        version = root.find(f"testsuite/properties/property[@name='{FORMAT_KEY}']")
        JUNIT_FORMAT.check(None if version is None else version.get("value"))
        return [_case(element) for element in root.iter("testcase")]


def _case(element: ElementTree.Element) -> Case:
    figures = {each.attrib["name"]: float(each.attrib["value"]) for each in element.iter("property")}
    verdict = next((each for each in element if each.tag in (FAILED, SKIPPED)), None)
    if verdict is None:
        told = PASSED, element.findtext("system-out", ""), ""
    else:
        told = verdict.tag, verdict.get("message", ""), verdict.text or ""
    return Case(element.attrib["classname"], element.attrib["name"], *told, float(element.attrib["time"]), figures)


def _add(parent: ElementTree.Element, tag: str, **attributes: object) -> ElementTree.Element:
    return ElementTree.SubElement(
        parent, tag, {key: _NOT_IN_XML.sub("?", str(text)) for key, text in attributes.items()}
    )
