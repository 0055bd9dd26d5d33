"""The options that all file readers have. framework/runtime/replay.py carries them out."""

from o2flow.framework.declaring.specs import OptionSpec

REPLAY_OPTIONS = (
    OptionSpec("max-tf", "integer", "Stop after this many timeframes; -1 for all.", -1, minimum=-1),
    OptionSpec("loop", "integer", "Passes over the input after the first; -1 for no end.", 0, minimum=-1),
    OptionSpec("delay", "number", "Seconds between timeframes.", 0.0, minimum=0, aliases=("--reader-delay",)),
)
