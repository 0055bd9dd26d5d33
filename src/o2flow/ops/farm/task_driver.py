"""The driver of one task: `python -m o2flow.ops.farm.task_driver WORKER_PID`, with its Plan on stdin."""

import json
import sys

import msgspec

from o2flow.framework.driver.run import run_workflow
from o2flow.framework.planning.plan import Plan
from o2flow.framework.processes.parent_death import die_with_parent

if __name__ == "__main__":
    die_with_parent(int(sys.argv[1]))
    sys.exit(run_workflow(msgspec.convert(json.load(sys.stdin), Plan)))
