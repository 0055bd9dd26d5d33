"""The options that every workflow command takes."""

from o2flow.framework.log import SEVERITIES
from o2flow.framework.specs import OptionSpec, lacking, lacking_flag

SEVERITY = OptionSpec("severity", "text", "The lowest level that is logged.", "info", choices=tuple(SEVERITIES))
CONDITION_BACKEND = OptionSpec(
    "condition-backend",
    "text",
    "file://DIR, a snapshot of the conditions.  [default: $ALICEO2_CCDB_LOCALCACHE, else ./ccdb]",
)
SESSION = OptionSpec("session", "text", "A label for the shared memory.  [default: dpl_<driver pid>]")
SHM_SEGMENT_SIZE = OptionSpec(
    "shm-segment-size", "integer", "Bytes of shared memory that each device may fill.", 2_000_000_000, minimum=1
)
DISABLE_MC = OptionSpec("disable-mc", "flag", "Leave out MC labels, in the whole workflow.", False)

# These hold for the merged workflow, whichever stage of the pipe gives them.
DRIVER_OPTIONS = (SEVERITY, CONDITION_BACKEND, SESSION, SHM_SEGMENT_SIZE, DISABLE_MC)

RUN = OptionSpec("run", "flag", "Run the workflow even though stdout is a pipe.", False)
BATCH = OptionSpec("batch", "flag", "No effect: o2flow always runs without a GUI.", False, aliases=("-b",))

_NO_WRAPPING = "devices start with the driver's Python and environment"
_NO_GRAPH = "o2flow draws no graphs"
_NO_DUMP = "pipe the command into cat to see its workflow"
_NO_RETRIES = "a device waits until shared memory is free"
_NO_RATE_LIMIT = "each device has a fixed number of timeframes in flight"
_NO_MONITORING = "o2flow does not monitor resources"
_SNAPSHOT_ONLY = "conditions come from one file:// snapshot"

_PROCESS_OPTIONS = (lacking("child-driver", _NO_WRAPPING), lacking("environment", _NO_WRAPPING))

LACKING_OPTIONS = (
    *_PROCESS_OPTIONS,
    lacking_flag("no-batch", "o2flow has no GUI"),
    lacking_flag("dump-workflow", _NO_DUMP),
    lacking("dump-workflow-file", _NO_DUMP, but=("-",)),
    lacking_flag("graphviz", _NO_GRAPH, aliases=("-g",)),
    lacking("mermaid", _NO_GRAPH),
    lacking("bad-alloc-max-attempts", _NO_RETRIES),
    lacking("bad-alloc-attempt-interval", _NO_RETRIES),
    lacking_flag("no-cleanup", "shared memory ends with the run"),
    lacking_flag("combine-devices", "each device has its own process"),
    lacking("pipeline", "each device runs in one lane"),
    lacking("timeframes-rate-limit", _NO_RATE_LIMIT, but=("0",)),
    lacking("timeframes-rate-limit-ipcid", _NO_RATE_LIMIT, but=("-1",)),
    lacking("min-failure-level", "only fatal lines fail a run", but=("fatal",)),
    lacking("completion-policy", "the driver quits when the data ends", but=("quit",), aliases=("-c",)),
    lacking("error-policy", "a dead device ends the run", but=("quit",)),
    lacking("timeout", "a run has no time limit", but=("0",), aliases=("-t",)),
    lacking_flag("quiet", "use --severity", aliases=("-q",)),
    lacking("resources-monitoring", _NO_MONITORING, but=("0",)),
    lacking("resources-monitoring-dump-interval", _NO_MONITORING, but=("0",)),
    lacking("configFile", "use --configKeyValues"),
    lacking("hbfutils-config", "give HBFUtils keys in --configKeyValues", but=("hbfutils", "none")),
    lacking("condition-remap", _SNAPSHOT_ONLY, but=("",)),
    lacking("condition-not-after", _SNAPSHOT_ONLY, but=("3385078236000",)),
    lacking("condition-not-before", _SNAPSHOT_ONLY, but=("0",)),
    lacking("condition-tf-per-query", _SNAPSHOT_ONLY, but=("0",)),
    lacking("condition-time-tolerance", "conditions are looked up at the timeframe's creation time"),
)

# What --<device> "…" takes besides the device's own options.
PER_DEVICE_OPTIONS = (
    SEVERITY,
    *_PROCESS_OPTIONS,
    lacking("configKeyValues", "keys hold for the whole workflow, so give them outside the quotes"),
)
