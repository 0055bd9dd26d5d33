from dataclasses import replace

import pytest

from o2flow.errors import UserError
from o2flow.framework.declaring.queries import parse_query
from o2flow.framework.declaring.specs import DataSpec, DeviceSpec
from o2flow.framework.planning.topology import Channel, build_topology


def device(name, inputs="", outputs=""):
    """One letter for each data type; in lower case it is optional."""

    def specs(letters):
        return tuple(DataSpec(letter.upper(), f"T/{letter.upper()}/0", letter.islower()) for letter in letters)

    return DeviceSpec(name, "unused:Unused", specs(inputs), specs(outputs))


def queried(name, inputs, outputs="", many=False):
    specs, conditions = parse_query(inputs)
    return DeviceSpec(name, "", tuple(replace(spec, many=many) for spec in specs), parse_query(outputs)[0], conditions)


def test_a_wildcard_input_takes_from_all_producers_but_its_own_device():
    devices = [device("a", "", "A"), device("b", "A", "B"), queried("c", "all:T", "out:T/C/0", many=True)]

    assert build_topology(devices).producers("c") == ["a", "b"]


def test_a_wildcard_output_serves_what_no_other_device_names():
    topology = build_topology([queried("proxy", "", "*"), device("middle", "A", "B"), device("sink", "BC")])

    assert set(topology.channels) == {
        Channel("proxy", "middle", ("A",)),
        Channel("middle", "sink", ("B",)),
        Channel("proxy", "sink", ("C",)),
    }


def test_channels_and_order_follow_from_the_specs():
    topology = build_topology([device("sink", "ABCz"), device("middle", "A", "C"), device("source", "", "ABD")])

    assert [spec.name for spec in topology.devices] == ["source", "middle", "sink"]
    assert set(topology.channels) == {
        Channel("source", "sink", ("A", "B")),
        Channel("middle", "sink", ("C",)),
        Channel("source", "middle", ("A",)),
    }


@pytest.mark.parametrize(
    ("devices", "message"),
    [
        ([device("a", "A")], "No matching output found for T/A/0"),
        ([device("a", "a")], "No matching output found for T/A/0"),
        ([device("a", "", "A"), device("a", "", "B")], "Name a is used twice"),
        ([device("a", "", "A"), device("b", "", "A")], r"duplicate outputs T/A/0 in device a \(0\) and T/A/0 in b"),
        ([device("a", "", "A"), device("b", "", "BB")], "Binding B is used twice in device b"),
        ([DeviceSpec("a b", "")], "cannot name a device"),
        ([queried("a", "", "x:T/A"), queried("b", "", "x:T/*/3")], "duplicate outputs T/A in device a"),
        ([device("a", "", "AB"), queried("b", "x:T")], "x:T of b takes one array, but matches T/A/0, T/B/0"),
        ([device("a", "", "AB"), queried("b", "x:T/A/0;x:T/B/0")], r"binding with different spec\.:x \{T/B/0\}"),
        ([device("a", "", "A"), queried("b", "x:T/A/!0")], "No matching output found for T/A/!0"),
        ([device("a", "", "A"), queried("b", "x:T/A;c:T/C?lifetime=condition&ccdb-path=../up")], "is no CCDB path"),
        ([device("a", "", "a"), device("b", "A")], "b needs T/A/0 in every timeframe, but a may omit it"),
        ([device("a", "A", "A")], "a depends on itself"),
        ([device("a", "B", "A"), device("b", "A", "B")], "a has circular dependency with b"),
        ([DeviceSpec("a", "", outputs=(DataSpec("x", "TOOLONG/X/0"),))], "origin needs to be between 1 and 4"),
    ],
)
def test_a_workflow_that_cannot_run_is_refused(devices, message):
    with pytest.raises(UserError, match=message):
        build_topology(devices)
