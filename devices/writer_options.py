"""The options that O2 gives every ROOT writer, beside the name of its file and of its tree."""

from o2flow.framework.specs import OptionSpec, lacking

OUTPUT_DIR = OptionSpec("output-dir", "text", "Its directory; none is the working directory.", "none")
LACKING_WRITER_OPTIONS = (
    lacking("autosave", "the file appears only when it is complete", but=("-1",)),
    lacking("terminate", "the run ends with its input", but=("process",)),
)
