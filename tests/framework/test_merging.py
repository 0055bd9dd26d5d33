"""Two declarations of one device, as when a workflow that an older release has saved meets a fresh command."""

import json
from dataclasses import replace

import pytest

from o2flow.framework.declaring.merging import extended
from o2flow.framework.declaring.specs import ConditionSpec, DataSpec, DeviceSpec, OptionSpec
from o2flow.framework.declaring.workflow import Stage, Workflow

STAGE = Stage("toy", {}, {}, (), {}, ())
DATA, EXTRA = DataSpec("data", "TOY/DATA/0"), DataSpec("extra", "TOY/EXTRA/0", optional=True)
SIZE = OptionSpec("size", "integer", "How many.", 1)
PLAIN = DeviceSpec("device", "toy:Device", inputs=(DATA,), options=(SIZE,))


def merged(first, second):
    return extended(Workflow((first,)), STAGE, [second]).devices


@pytest.mark.parametrize(
    "more",
    [
        {"inputs": (EXTRA, DATA)},
        {"outputs": (EXTRA,)},
        {"conditions": (ConditionSpec("factor", "TOY/Factor", optional=True),)},
        {"options": (replace(SIZE, help="In other words."), OptionSpec("fast", "flag"))},
    ],
    ids=lambda more: next(iter(more)),
)
def test_the_fuller_declaration_is_kept_in_either_order(more):
    fuller = replace(PLAIN, **more)

    assert merged(PLAIN, fuller) == merged(fuller, PLAIN) == (fuller,)


@pytest.mark.parametrize(
    "change",
    [
        {"implementation": "toy:Other"},
        {"inputs": (DATA, replace(EXTRA, optional=False))},
        {"inputs": (DATA, replace(EXTRA, many=True))},
        {"conditions": (ConditionSpec("factor", "TOY/Factor"),)},
        {"options": (replace(SIZE, default=2),)},
        {"options": (), "outputs": (EXTRA,)},
    ],
)
def test_any_other_difference_leaves_two_devices(change):
    other = replace(PLAIN, **change)

    assert (merged(PLAIN, other), merged(other, PLAIN)) == ((PLAIN, other), (other, PLAIN))


def test_an_older_dump_runs_with_the_fuller_devices_of_fresh_commands(bench):
    bench.run("toy counter --count 2 | toy doubler | toy summer --outfile old --dump-workflow-file saved.json")
    saved = json.loads((bench.work / "saved.json").read_text())
    summer = saved["workflow"][-1]
    summer["inputs"] = [spec for spec in summer["inputs"] if not spec["optional"]]
    summer["options"] = [spec for spec in summer["options"] if spec["name"] == "outfile"]
    (bench.work / "saved.json").write_text(json.dumps(saved))

    run = bench.run("toy lenient < saved.json | toy summer")

    assert "### Devices started: 4" in run.log
    assert [row["odd"] for row in bench.rows("old")] == [None, 1]
