"""The options that all file readers have, and those that O2 gives every ROOT writer."""

from o2flow.framework.declaring.specs import OptionSpec, lacking

# framework/runtime/replay.py carries them out.
REPLAY_OPTIONS = (
    OptionSpec("max-tf", "integer", "Stop after this many timeframes; -1 for all.", -1, minimum=-1),
    OptionSpec("loop", "integer", "Passes over the input after the first; -1 for no end.", 0, minimum=-1),
    OptionSpec("delay", "number", "Seconds between timeframes.", 0.0, minimum=0, aliases=("--reader-delay",)),
)
LACKING_WRITER_OPTIONS = (
    lacking("autosave", "the file appears only when it is complete", but=("-1",)),
    lacking("terminate", "the run ends with its input", but=("process",)),
)
