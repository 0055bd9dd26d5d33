"""The driver of one task: `python -m o2flow.farm.task_driver WORKER_PID`, with its Plan on stdin."""

import json
import sys

from o2flow.framework.driver.run import run_workflow
from o2flow.framework.parent_death import die_with_parent
from o2flow.framework.plain_data import rebuild
from o2flow.framework.plan import Plan

if __name__ == "__main__":
    die_with_parent(int(sys.argv[1]))
    sys.exit(run_workflow(rebuild(Plan, json.load(sys.stdin))))
