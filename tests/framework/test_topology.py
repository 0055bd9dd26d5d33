import pytest

from o2flow.errors import UserError
from o2flow.framework.specs import DataSpec, DeviceSpec
from o2flow.framework.topology import Channel, build_topology


def device(name, inputs="", outputs=""):
    """One letter for each data type; in lower case it is optional."""

    def specs(letters):
        return tuple(DataSpec(letter.upper(), f"T/{letter.upper()}/0", letter.islower()) for letter in letters)

    return DeviceSpec(name, "unused:Unused", specs(inputs), specs(outputs))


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
        ([device("a", "", "A"), device("b", "AA")], "Binding A is used twice in device b"),
        ([device("a", "", "a"), device("b", "A")], "b needs T/A/0 in every timeframe, but a may omit it"),
        ([device("a", "A", "A")], "a depends on itself"),
        ([device("a", "B", "A"), device("b", "A", "B")], "a has circular dependency with b"),
        ([DeviceSpec("a", "", outputs=(DataSpec("x", "TOOLONG/X/0"),))], "origin needs to be between 1 and 4"),
    ],
)
def test_a_workflow_that_cannot_run_is_refused(devices, message):
    with pytest.raises(UserError, match=message):
        build_topology(devices)
