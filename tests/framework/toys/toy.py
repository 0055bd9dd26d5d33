"""`toy.py NAME [options]` is a workflow command that adds one toy device."""

import sys
from dataclasses import replace

from o2flow.devices.command import workflow_command
from o2flow.devices.common.options import REPLAY_OPTIONS
from o2flow.framework.declaring.specs import ConditionSpec, DataSpec, DeviceSpec, Lookalike, OptionSpec

RECORDS = DataSpec("records", "TOY/RECORDS/0")
ODD = DataSpec("odd", "TOY/ODD/0", optional=True)
DOUBLED = DataSpec("doubled", "TOY/DOUBLED/0")
QUADRUPLED = DataSpec("doubled", "TOY/DOUBLED/1")
UNREAD = DataSpec("doubled", "TOY/UNREAD/0")
FAULT = OptionSpec("fault", "text", "WHAT@WHEN")

COUNTER = DeviceSpec(
    "counter",
    "toy_devices:Counter",
    outputs=(RECORDS, ODD),
    options=(
        FAULT,
        OptionSpec("count", "integer", "", 3),
        OptionSpec("size", "integer", "", 10),
        OptionSpec("in-place", "flag", "", False),
        OptionSpec("infile", "text", "", __file__),
        *REPLAY_OPTIONS,
    ),
)
DOUBLER = DeviceSpec(
    "doubler",
    "toy_devices:Doubler",
    inputs=(RECORDS,),
    outputs=(DOUBLED,),
    options=(FAULT, OptionSpec("pause", "number", "", 0.0), OptionSpec("lazy", "flag", "", False)),
)
SUMMER = DeviceSpec(
    "summer",
    "toy_devices:Summer",
    inputs=(RECORDS, DOUBLED, ODD),
    options=(FAULT, OptionSpec("outfile", "text", "", "sums.json")),
)
FACTOR = ConditionSpec("factor", "TOY/Factor", Lookalike("TOY/OldFactor", "The old factor is of no use."))

DEVICES = {
    "counter": COUNTER,
    "doubler": DOUBLER,
    "summer": SUMMER,
    "even-summer": replace(SUMMER, inputs=(RECORDS, DOUBLED)),
    "calibrated": replace(DOUBLER, conditions=(FACTOR,)),
    "overlapper": replace(DOUBLER, implementation="toy_devices:OverlappingDoubler"),
    "calibrated-overlapper": replace(DOUBLER, implementation="toy_devices:OverlappingDoubler", conditions=(FACTOR,)),
    "overlapping-summer": replace(SUMMER, implementation="toy_devices:OverlappingSummer"),
    "lenient": replace(DOUBLER, conditions=(replace(FACTOR, optional=True),)),
    "demanding": replace(
        DOUBLER, implementation="toy_devices:DemandingDoubler", conditions=(replace(FACTOR, on_demand=True),)
    ),
    "second-counter": replace(
        COUNTER, name="second", outputs=(replace(DOUBLED, binding="records"), replace(ODD, data_type="TOY/ODD/1"))
    ),
    "quadrupler": replace(
        DOUBLER, name="quadrupler", implementation="toy_devices:Redoubler", inputs=(DOUBLED,), outputs=(QUADRUPLED,)
    ),
    "late-summer": replace(SUMMER, inputs=(RECORDS, QUADRUPLED, ODD)),
    "joiner": replace(DOUBLER, inputs=(RECORDS, DOUBLED), outputs=(UNREAD,)),
    "afterburner": replace(DOUBLER, name="afterburner", outputs=(UNREAD,)),
}

if __name__ == "__main__":
    name = sys.argv.pop(1)
    workflow_command([DEVICES[name]])(lambda _: [DEVICES[name]])(prog_name=f"toy-{name}")
