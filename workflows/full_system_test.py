"""o2flow-full-system-test"""

import os
import sys
from pathlib import Path

from o2flow.workflows.tool import Tool, tool


@tool(Tool)
def main() -> None:
    """Simulate ITS and TPC timeframes, reconstruct them in two passes with production's lines, and check them.

    The first pass writes CTFs, and the second starts from those. The test works in the current directory. Each stage
    leaves a log there, and a rerun skips the stages that are done. At the end there are its-qc.html,
    full_system_test.xml (JUnit) and metrics.dat. O2's variables steer it:

    \b
    BEAMTYPE=PbPb        or pp
    NEvents=10           collisions per timeframe
    NTIMEFRAMES=3
    O2SIMSEED=0
    ENABLE_GPU_TEST=0    1 repeats both passes on the GPU, which must give the CPU's bits
    GPUTYPE=CUDA         or HIP; naming one enables the GPU test
    NJOBS                threads on the CPU; by default all cores
    ARGS_ALL_EXTRA       options for every workflow, such as "--condition-timeout 5"
    ALL_EXTRA_CONFIG     keys for every workflow, such as "ITSCATrackerParam.maxChi2NDF=5"
    ARGS_EXTRA_PROCESS_o2_its_reco_workflow, CONFIG_EXTRA_PROCESS_o2_its_reco_workflow, …   the same for one command
    JOBUTILS_JOB_TIMEOUT seconds for each stage; o2flow-taskwrapper has more such variables

    Also NHBPERTF, TFDELAY, SHMSIZE, GPUMEMSIZE, WORKFLOW_DETECTORS, SEVERITY, TIMEFRAME_RATE_LIMIT, PRINT_WORKFLOW,
    CTF_MINSIZE, CTF_MAX_PER_FILE, WORKFLOWMODE and DISABLE_PROCESSING.

    Example:
        NEvents=2 NTIMEFRAMES=2 o2flow-full-system-test
    """
    from o2flow.ops.system_test.run import run_system_test  # --help needs no numpy
    from o2flow.ops.system_test.settings import read_settings

    sys.exit(run_system_test(read_settings(os.environ), Path(sys.argv[0]).resolve().parent))
