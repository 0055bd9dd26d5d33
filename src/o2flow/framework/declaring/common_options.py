"""The options that every workflow command takes."""

from o2flow.framework.declaring.specs import OptionSpec
from o2flow.framework.log import FAILURE_LEVELS, SEVERITIES
from o2flow.io.root_layout import RootLayout

DEFAULT_SHM_BYTES = 4_000_000_000  # four Pb-Pb timeframes of the TPC: three on a GPU, and one waiting
_FOR_ALL = "it holds for the whole workflow, so give it outside the quotes"


def _flag(name: str, help_text: str, *aliases: str) -> OptionSpec:
    return OptionSpec(name, "flag", help_text, False, aliases=aliases)


def _count(name: str, help_text: str, default: int = 0) -> OptionSpec:
    return OptionSpec(name, "integer", help_text, default, minimum=0)


def _seconds(name: str, help_text: str, default: float = 0.0, *aliases: str) -> OptionSpec:
    return OptionSpec(name, "number", help_text, default, minimum=0, aliases=aliases)


def _policy(name: str, help_text: str, *aliases: str) -> OptionSpec:
    return OptionSpec(name, "text", help_text, "quit", ("quit", "wait"), aliases=aliases)


PIPELINE = OptionSpec("pipeline", "text", "DEVICE:N,… runs N copies of a device, in turn.", separator=",")
RATE_LIMIT = _count("timeframes-rate-limit", "The most timeframes in flight; 0 for no limit.")
SESSION = OptionSpec("session", "text", "A label for the shared memory.  [default: dpl_<driver pid>]")
SHM_SEGMENT_SIZE = OptionSpec(
    "shm-segment-size", "integer", "Bytes of shared memory that each device may fill.", DEFAULT_SHM_BYTES, minimum=1
)
DISABLE_MC = _flag("disable-mc", "Leave out MC labels, in the whole workflow.")
ROOT_LAYOUT = OptionSpec(
    "root-layout",
    "text",
    "Write tracks and clusters as plain columns, or as O2's classes, in the whole workflow.",
    RootLayout.COLUMNS.value,
    tuple(map(str, RootLayout)),
)

SEVERITY = OptionSpec("severity", "text", "The lowest level that is logged.", "info", choices=tuple(SEVERITIES))
QUIET = _flag("quiet", "Hide the devices' log lines.", "-q")
REPORT = OptionSpec("report", "text", "Write how the run has ended to this JSON file.")
MONITORING = _seconds("resources-monitoring", "Sample CPU and memory every so many seconds; 0 for never.")
MONITORING_DUMP = _seconds("resources-monitoring-dump-interval", "Write the samples this often, not only at the end.")

MIN_FAILURE_LEVEL = OptionSpec(
    "min-failure-level", "text", "A device's line at this level fails the run.", "fatal", tuple(FAILURE_LEVELS)
)
TIMEOUT = _seconds("timeout", "Stop reading after so many seconds, and drain; 0 for never.", 0.0, "-t")
STALL_TIMEOUT = _seconds("stall-timeout", "End a run that is stuck for so many seconds; 0 for never.", 300.0)
COMPLETION_POLICY = _policy("completion-policy", "With wait, the driver stays until it gets a signal.", "-c")
ERROR_POLICY = _policy("error-policy", "With wait, the other devices outlive a dead one.")
MAX_RESTARTS = _count("max-restarts", "Restart each dead processing device up to so many times.")
RESUME = _flag("resume", "Keep a checkpoint, and go on from that of an earlier run.")
CHECKPOINT_DIR = OptionSpec("checkpoint-dir", "text", "Where --resume keeps its checkpoint.", "o2flow-checkpoint")

CONDITION_BACKEND = OptionSpec(
    "condition-backend",
    "text",
    "file://DIR, or CCDB servers as https://HOST,http://HOST.  "
    "[default: $DPL_CONDITION_BACKEND, else $ALICEO2_CCDB_LOCALCACHE, else ./ccdb]",
)
CONDITION_REMAP = OptionSpec("condition-remap", "text", '"URL=PATH,PATH;URL=PATH" takes objects from elsewhere.', "")
CONDITION_NOT_AFTER = _count("condition-not-after", "Ignore uploads after this time, in ms.", 3385078236000)
CONDITION_NOT_BEFORE = _count("condition-not-before", "Ignore uploads before this time, in ms.")
CONDITION_TF_PER_QUERY = _count("condition-tf-per-query", "Also ask the server every so many timeframes.")
CONDITION_TIMEOUT = OptionSpec(
    "condition-timeout", "number", "Seconds for one object, with all hosts and retries.", 45.0, minimum=1
)
CONDITION_TIME_TOLERANCE = OptionSpec(
    "condition-time-tolerance",
    "integer",
    "Use the creation time if the orbit's time is more ms away from it; always, if negative.",
    5000,
)

# These hold for the merged workflow, whichever stage of the pipe gives them.
DRIVER_OPTIONS = (
    *(PIPELINE, RATE_LIMIT, SESSION, SHM_SEGMENT_SIZE, DISABLE_MC, ROOT_LAYOUT),
    *(SEVERITY, QUIET, REPORT, MONITORING, MONITORING_DUMP),
    *(MIN_FAILURE_LEVEL, TIMEOUT, STALL_TIMEOUT, COMPLETION_POLICY, ERROR_POLICY, MAX_RESTARTS, RESUME, CHECKPOINT_DIR),
    *(CONDITION_BACKEND, CONDITION_REMAP, CONDITION_NOT_AFTER, CONDITION_NOT_BEFORE),
    *(CONDITION_TF_PER_QUERY, CONDITION_TIMEOUT, CONDITION_TIME_TOLERANCE),
)

CHILD_DRIVER = OptionSpec("child-driver", "text", "A command to run this command's devices under.", "")
ENVIRONMENT = OptionSpec(
    "environment", "text", 'Variables for the devices, as "A=1 B=2"; {timesliceN} is the lane plus N.', ""
)

# These hold for the devices of the command that gives them, or for all if it has none.
PROCESS_OPTIONS = (CHILD_DRIVER, ENVIRONMENT)

RUN = _flag("run", "Run the workflow even though stdout is a pipe.")
DUMP = _flag("dump-workflow", "Print the workflow as JSON, and run nothing.", "--dump")
DUMP_FILE = OptionSpec("dump-workflow-file", "text", "Save the workflow in this file, and run nothing.", "-")
GRAPHVIZ = _flag("graphviz", "Print the graph of the devices for Graphviz, and run nothing.", "-g")
MERMAID = OptionSpec("mermaid", "text", "Write the graph for Mermaid to this file; - is stdout.")
KEY_VALUES = OptionSpec("configKeyValues", "text", 'Parameters, as "Group.key=value;Group.key=value".', separator=";")
CONFIG_FILE = OptionSpec("configFile", "text", "Keys from an .ini or .json file; --configKeyValues wins.")
HBFUTILS_CONFIG = OptionSpec("hbfutils-config", "text", "Take the HBFUtils keys from this .ini or .json file.")

# These act on the command that gives them.
COMMAND_OPTIONS = (
    *(RUN, DUMP, DUMP_FILE, GRAPHVIZ, MERMAID, KEY_VALUES, CONFIG_FILE, HBFUTILS_CONFIG),
    _flag("batch", "Run without a GUI, as o2flow always does.", "-b"),
)

SHARED_OPTIONS = (*COMMAND_OPTIONS, *PROCESS_OPTIONS, *DRIVER_OPTIONS)

# What --<device> "…" takes besides the device's own options.
PER_DEVICE_OPTIONS = (SEVERITY, *PROCESS_OPTIONS)
NOT_PER_DEVICE = tuple(
    OptionSpec(option.name, "flag" if option.kind == "flag" else "text", refusal=_FOR_ALL)
    for option in (KEY_VALUES, *DRIVER_OPTIONS)
)
